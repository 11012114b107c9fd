#include "edge_list.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>

#include <shardkeep/error.hpp>

#include "column_check.hpp"
#include "columns.hpp"

namespace embed {
namespace {

namespace sk = shardkeep;

/// Spreadsheets pad rows with empty fields.
std::size_t width_of(const Row& row) {
  return row.rend() - std::find_if_not(row.rbegin(), row.rend(), std::mem_fn(&std::string::empty));
}

class EdgeReader {
 public:
  EdgeReader(const EdgeFile& file, const EdgeSink& sink) : file_(file), sink_(sink) {}

  std::string run() {
    std::ifstream file(file_.path, std::ios::binary);
    try {
      for (std::string text; std::getline(file, text);) {
        if (text.ends_with('\r')) text.pop_back();
        for (std::size_t start = 0; start <= text.size();) {  // A lone CR ends a line too.
          const auto end = std::min(text.find('\r', start), text.size());
          take_line(std::string_view(text).substr(start, end - start));
          start = end + 1;
        }
      }
      if (file.eof() && edges_ > 0) require_no_doubt();
    } catch (const sk::Error& error) {
      throw sk::Error(error.kind(), fmt::format("line {}: {}", line_, error.cause()),
                      {.path = file_.path});
    }
    if (!file.eof()) throw sk::Error(sk::ErrorKind::io, "it cannot be read", {.path = file_.path});
    if (edges_ == 0)
      throw sk::Error(sk::ErrorKind::misuse, "it has no edges", {.path = file_.path});
    return columns_.describe(has_header_ ? first_ : Row(), width_of(first_));
  }

 private:
  [[noreturn]] static void refuse(const std::string& cause) {
    throw sk::Error(sk::ErrorKind::misuse, cause);
  }
  [[noreturn]] void ask_for_columns(const std::string& cause) {
    line_ = first_line_;
    refuse(fmt::format(
        "{}. The first row is {:.300}; pass --columns HEAD,TAIL or --columns HEAD,RELATION,TAIL, "
        "with names or with numbers from 1",
        cause, fmt::to_string(first_)));
  }

  void take_line(std::string_view text) {
    ++line_;
    if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
    if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
      refuse("the file is UTF-16; save it as UTF-8");
    if (text.starts_with("\x1F\x8B")) refuse("the file is compressed; unpack it first");
    const auto content = trimmed(text, " \t\x1A");
    if (content.empty()) return;
    if (is_comment(content)) {
      if (first_.empty()) try_as_header(trimmed(content, "#%/ "));
      return;
    }
    if (separator_ == 0 && content.starts_with("sep=") && content.size() == 5) {  // Excel's note.
      separator_ = content[4];
      return;
    }
    if (separator_ == 0) separator_ = separator_of(content);
    // NetworkX ends a line with a dict, which has any number of spaces.
    if (separator_ == ' ' && !file_.columns.empty() && content.ends_with('}'))
      text = text.substr(0, text.find(" {"));
    const Row row = split(std::string(text), separator_);
    if (width_of(row) == 0) return;
    if (first_.empty()) take_first(row);
    if (!has_header_ || row != first_) take_edge(row);  // Joined files have the header again.
  }

  [[nodiscard]] bool is_comment(std::string_view text) const {
    if (text[0] != '#' && text[0] != '%' && !text.starts_with("//")) return false;
    if (text.size() == 1 || text[1] == ' ' || text[1] == text[0]) return true;
    const char separator = separator_ == 0 ? separator_of(text) : separator_;
    const auto width = static_cast<std::size_t>(std::ranges::count(text, separator)) + 1;
    const std::string word(text.substr(1, text.find(separator) - 1));
    if (first_.empty() && (separator == ' ' || is_usual_name(word) || is_chosen(word))) return true;
    if (first_.empty() ? width == 2 || width == 3 : width == width_of(first_)) {
      refuse(
          "it could be a comment or an edge; put a space after the mark, or the name in double "
          "quotes");
    }
    return true;
  }

  [[nodiscard]] bool is_chosen(const std::string& name) const {
    return !is_whole_number(name) && std::ranges::count(file_.columns, name) > 0;
  }
  [[nodiscard]] bool chooses_by_name() const {
    return !std::ranges::all_of(file_.columns, is_whole_number);
  }

  /// A comment before the first edge may name the columns, as NumPy and SNAP write it. The edges
  /// may still have another separator.
  void try_as_header(std::string_view text) {
    const auto is_odd = [](unsigned char letter) {
      return letter == '"' || letter > '~' || (letter < ' ' && letter != '\t');
    };
    if (text.empty() || std::ranges::any_of(text, is_odd)) return;
    const Row row = split(std::string(text), separator_of(text));
    if (chooses_by_name() ? columns_chosen_in(row, file_.columns).has_value()
                          : std::ranges::all_of(row, is_usual_name) && columns_named_in(row)) {
      take_first(row);
    }
  }

  void take_first(const Row& row) {
    first_ = row;
    first_line_ = line_;
    const std::size_t width = width_of(row);
    const auto named = file_.has_header.value_or(true) ? columns_named_in(row) : std::nullopt;
    has_header_ = file_.has_header.value_or(named.has_value()) || chooses_by_name();
    if (width == 1) {
      refuse(
          "it has one column; an edge's are split by a tab, a comma, a semicolon, a bar or spaces");
    }
    if (!file_.columns.empty()) {
      const auto chosen = columns_chosen_in(row, file_.columns);
      if (!chosen) ask_for_columns(fmt::format("it lacks one of the columns {}", file_.columns));
      columns_ = *chosen;
      if (columns_.head == columns_.tail || columns_.relation == columns_.head ||
          columns_.relation == columns_.tail)
        ask_for_columns("--columns has one column twice");
    } else if (named) {
      columns_ = *named;
      if (columns_.has_twins)
        ask_for_columns("two columns are named like the head, or like the tail");
      if (columns_.is_guess && width > 3)
        ask_for_columns(
            fmt::format("the column {:?} may be the relation", row[*columns_.relation]));
    } else if (width == 3) {
      columns_ = {.relation = 1, .tail = 2, .is_guess = true};
    } else if (width != 2) {
      ask_for_columns(fmt::format("it has {} columns, and no header with usual names", width));
    }
  }

  void take_edge(const Row& row) {
    if (width_of(row) != width_of(first_) &&
        (row.size() != first_.size() ||
         (width_of(row) > width_of(first_) && !columns_.is_chosen))) {
      refuse(fmt::format("it has {} columns, and the first line has {} (split at {:?})",
                         width_of(row), width_of(first_), separator_));
    }
    const auto name_in = [&](std::size_t column) -> std::string_view {
      if (column >= row.size() || row[column].empty())
        refuse(fmt::format("a name is empty, in column {}; --columns chooses others", column + 1));
      return row[column];
    };
    for (const std::size_t rival : columns_.rivals) {
      if (row[rival].empty()) continue;
      ask_for_columns(fmt::format("the relation may be in the column {:?} or in {:?}",
                                  first_[*columns_.relation], first_[rival]));
    }
    sink_(name_in(columns_.head), columns_.relation ? name_in(*columns_.relation) : "edge",
          name_in(columns_.tail));
    check_.add(row, columns_);
    ++edges_;
  }

  void require_no_doubt() {
    line_ = first_line_;
    if (!has_header_ && !file_.has_header && check_.starts_with_header()) {
      refuse(fmt::format(
          "it has words where all other lines have numbers; pass --header if {:.300} names the "
          "columns, and --no-header if it is an edge",
          fmt::to_string(first_)));
    }
    if (const char* doubt = check_.doubt(columns_)) ask_for_columns(doubt);
  }

  const EdgeFile& file_;
  const EdgeSink& sink_;
  std::int64_t line_ = 0;
  std::int64_t edges_ = 0;
  char separator_ = 0;
  Row first_;
  std::int64_t first_line_ = 0;
  bool has_header_ = false;
  Columns columns_;
  ColumnCheck check_;
};

}  // namespace

std::string read_edge_list(const EdgeFile& file, const EdgeSink& sink) {
  return EdgeReader(file, sink).run();
}

}  // namespace embed
