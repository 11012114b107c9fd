#include "edge_list.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <fstream>
#include <optional>
#include <utility>
#include <vector>

#include <shardkeep/error.hpp>
#include <shardkeep/json.hpp>

namespace embed {
namespace {

namespace sk = shardkeep;
using Fields = std::vector<std::string>;

std::string_view trimmed(std::string_view text, std::string_view blanks) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

bool is_whole_number(std::string_view text) {
  return text.find_first_not_of("0123456789") == std::string::npos;
}
bool is_fraction(std::string_view text) {
  return text.find_first_not_of("0123456789.+-eE") == std::string::npos &&
         std::ranges::count(text, '.') == 1 && text.size() > 1;
}

bool is_plain_text(const std::string& text) {
  try {
    (void)sk::Json(text).dump();  // It checks the encoding.
  } catch (const sk::Json::exception&) {
    return false;
  }
  return std::ranges::none_of(text, [](unsigned char letter) { return letter < ' '; });
}

enum Column { head, relation, tail, other };

/// What a word of a header calls its column.
std::optional<Column> column_named(std::string word) {
  constexpr std::array<std::string_view, 4> words{
      " h head source src from subject s lhs node1 entity1 fromnodeid start ",
      " r relation rel predicate p type label edgetype relationship ",
      " t tail target dst dest destination to object o rhs node2 entity2 tonodeid end ",
      " weight score value time timestamp rating count "};
  std::erase_if(word, [](char letter) { return letter == '_' || letter == ' ' || letter == '#'; });
  for (char& letter : word)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  for (const std::string_view ending : {"", "id", "name", "entity", "node"}) {
    if (!word.ends_with(ending)) continue;
    const auto spaced = fmt::format(" {} ", word.substr(0, word.size() - ending.size()));
    for (const Column column : {head, relation, tail, other}) {
      if (words.at(column).find(spaced) != std::string::npos) return column;
    }
  }
  return std::nullopt;
}

class EdgeReader {
 public:
  EdgeReader(std::string path, bool has_header, const EdgeSink& sink)
      : path_(std::move(path)), has_header_(has_header), sink_(sink) {}

  void run() {
    std::ifstream file(path_, std::ios::binary);
    for (std::string text; std::getline(file, text);) {
      if (text.ends_with('\r')) text.pop_back();
      for (std::size_t start = 0; start <= text.size();) {  // A lone CR ends a line too.
        const auto end = std::min(text.find('\r', start), text.size());
        take_line(std::string_view(text).substr(start, end - start));
        start = end + 1;
      }
    }
    if (!file.eof()) throw sk::Error(sk::ErrorKind::io, "it cannot be read", {.path = path_});
    if (edges_ == 0) throw sk::Error(sk::ErrorKind::misuse, "it has no edges", {.path = path_});
    if (odd_first_line_ > 0 && edges_ > 3) {
      line_ = odd_first_line_;
      refuse("it has words where all other lines have numbers; if it is a header, pass --header");
    }
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const {
    throw sk::Error(sk::ErrorKind::misuse, fmt::format("line {}: {}", line_, cause),
                    {.path = path_});
  }

  void take_line(std::string_view text) {
    ++line_;
    if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
    if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
      refuse("the file is UTF-16; save it as UTF-8");
    if (text.starts_with("\x1F\x8B")) refuse("the file is compressed; unpack it first");
    const auto content = trimmed(text, " \t\x1A");
    if (content.empty()) return;
    if (is_comment(content)) return width_ == 0 ? try_as_header(trimmed(content, "#%/ ")) : void();
    if (separator_ == 0) separator_ = separator_of(content);
    const Fields fields = split(text);
    if (fields.empty()) return;
    for (const auto& field : fields) {
      if (!is_plain_text(field))
        refuse(fmt::format("{:?} is not UTF-8, or has control characters", field));
    }
    if (width_ == 0 && take_header(fields)) return;
    if (fields.size() != width_) {
      refuse(fmt::format("it has {} columns, and the first line has {} (split at {:?})",
                         fields.size(), width_, separator_));
    }
    if (fields == header_) return;  // Files were joined.
    take_edge(fields);
  }

  /// A comment before the first edge may name the columns, as NumPy and SNAP write it. The edges
  /// may still have another separator.
  void try_as_header(std::string_view text) {
    if (text.find('"') != std::string::npos) return;
    const char earlier = std::exchange(separator_, separator_of(text));
    const Fields fields = split(text);
    separator_ = earlier;
    const auto count = [&](std::optional<Column> column) {
      return std::ranges::count(fields, column, column_named);
    };
    if (count(head) == 1 && count(tail) == 1 && count(std::nullopt) == 0) take_header(fields);
  }

  [[nodiscard]] bool is_comment(std::string_view text) const {
    if (text[0] != '#' && text[0] != '%' && !text.starts_with("//")) return false;
    if (text.size() == 1 || text[1] == ' ' || text[1] == text[0]) return true;
    const char separator = separator_ == 0 ? separator_of(text) : separator_;
    const auto columns = static_cast<std::size_t>(std::ranges::count(text, separator)) + 1;
    if (width_ == 0 &&
        (separator == ' ' || column_named(std::string(text.substr(1, text.find(separator) - 1)))))
      return true;
    if (width_ == 0 ? columns == 2 || columns == 3 : columns == width_) {
      refuse(
          "it could be a comment or an edge; put a space after the mark, or the name in double "
          "quotes");
    }
    return true;
  }

  static char separator_of(std::string_view text) {
    bool quoted = false;
    std::string outside;
    for (const char letter : text.substr(0, text.find(" {"))) {
      if (letter == '"') quoted = !quoted;
      if (!quoted) outside += letter;
    }
    for (const char separator : {'\t', ',', ';', '|'}) {
      if (outside.find(separator) != std::string::npos) return separator;
    }
    return ' ';
  }

  /// A field in double quotes may have separators, and `""` for a quote. Empty fields at the end of
  /// the line are dropped.
  [[nodiscard]] Fields split(std::string_view text) const {
    const std::string_view blanks = separator_ == '\t' ? " " : " \t";
    const std::string_view ends = separator_ == ' ' ? blanks : std::string_view(&separator_, 1);
    Fields fields;
    while (!(text = trimmed(text, blanks)).empty()) {
      std::string& field = fields.emplace_back();
      const bool quoted = text[0] == '"';
      while (text.starts_with('"')) {
        const auto close = text.find('"', 1);
        if (close == std::string::npos) refuse("a quote is not closed");
        field += text.substr(1, close - 1);
        text.remove_prefix(close + 1);
        if (text.starts_with('"')) field += '"';
      }
      const auto end = std::min(text.find_first_of(ends), text.size());
      const auto rest = trimmed(text.substr(0, end), blanks);
      if (quoted && !rest.empty()) refuse("there is text after a closing quote");
      field += rest;
      text.remove_prefix(std::min(end + 1, text.size()));
    }
    while (!fields.empty() && fields.back().empty()) fields.pop_back();
    return fields;
  }

  /// The first line settles the columns. Returns whether it is a header.
  bool take_header(const Fields& fields) {
    width_ = fields.size();
    for (std::size_t i = 0; i < width_; ++i) {
      const Column column = column_named(fields[i]).value_or(other);
      if (column != other && !places_.at(column)) places_.at(column) = i;
    }
    const bool named = places_[head] && places_[tail];
    if (named && !places_[relation]) {
      const auto unknown = std::ranges::find_if(
          fields, [](const auto& name) { return !name.empty() && !column_named(name); });
      if (unknown != fields.end() && width_ > 3)
        refuse(fmt::format("is {:?} the relation? Name one column `relation`", *unknown));
      if (unknown != fields.end()) places_[relation] = unknown - fields.begin();
    }
    if (!named) {
      if (width_ != 2 && width_ != 3) {
        refuse(fmt::format(
            "it has {} columns, and should have head, relation and tail, or head and tail",
            width_));
      }
      places_ = {0, width_ == 3 ? std::optional(1) : std::nullopt, width_ - 1};
    }
    if (named || has_header_) header_ = fields;
    return !header_.empty();
  }

  void take_edge(const Fields& fields) {
    const std::string& from = fields[*places_[head]];
    const std::string& to = fields[*places_[tail]];
    const std::string_view kind =
        places_[relation] ? std::string_view(fields[*places_[relation]]) : "edge";
    if (from.empty() || to.empty() || kind.empty()) refuse("a name is empty");
    if (header_.empty() && edges_ == 0 && width_ == 3 && (is_fraction(to) || to.starts_with('{')) &&
        !is_fraction(from)) {
      refuse(
          "the third column looks like a weight; add the header `head tail weight`, or `head "
          "relation tail`");
    }
    const bool numbers = is_whole_number(from) && is_whole_number(to);
    if (!numbers) odd_first_line_ = edges_ == 0 && header_.empty() ? line_ : 0;
    ++edges_;
    sink_(from, kind, to);
  }

  std::string path_;
  bool has_header_;
  const EdgeSink& sink_;
  std::int64_t line_ = 0;
  std::int64_t edges_ = 0;
  std::int64_t odd_first_line_ = 0;
  char separator_ = 0;
  std::size_t width_ = 0;
  std::array<std::optional<std::size_t>, 3> places_{};
  Fields header_;
};

}  // namespace

void read_edge_list(const std::string& path, bool has_header, const EdgeSink& sink) {
  EdgeReader(path, has_header, sink).run();
}

}  // namespace embed
