#include "edge_list.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include <shardkeep/error.hpp>

#include "columns.hpp"

namespace embed {
namespace {

namespace sk = shardkeep;

/// Spreadsheets pad rows with empty fields.
std::size_t width_of(const Row& row) {
  return row.rend() - std::find_if_not(row.rbegin(), row.rend(), std::mem_fn(&std::string::empty));
}

/// The name with a 0 for each number in it.
std::string pattern_of(std::string_view name) {
  std::string pattern;
  for (const char letter : name) {
    const bool is_digit = letter >= '0' && letter <= '9';
    if (!is_digit || !pattern.ends_with('0')) pattern += is_digit ? '0' : letter;
  }
  return pattern;
}

bool is_underline(std::string_view text) {
  return text.find_first_not_of("-=:") == std::string_view::npos;
}

class EdgeReader {
 public:
  EdgeReader(const EdgeFile& file, const EdgeSink& sink) : file_(file), sink_(sink) {}

  std::string run() {
    const char separator = read_table(
        file_, [this](const Row& row) { return is_surely_header(row); },
        [this](std::int64_t line, const Row& row) {
          if (first_.empty()) take_first(line, row);
          // Joined files have the header again.
          if (!has_header_ || row != first_) take_edge(line, row);
        });
    if (edges_ == 0) throw sk::Error(sk::ErrorKind::misuse, "it has no edges");
    if (needs_comparing_) require_clear_first_row(separator);
    return columns_.describe(has_header_ ? first_ : Row(), width_);
  }

 private:
  [[noreturn]] void ask_for_columns(std::int64_t line, std::string_view cause) const {
    refuse_line(line, fmt::format("{}. The first row is {:.300}; pass --columns HEAD,TAIL or "
                                  "--columns HEAD,RELATION,TAIL, with names or with numbers from 1",
                                  cause, fmt::to_string(first_)));
  }

  [[noreturn]] void ask_for_header(std::string_view cause) const {
    refuse_line(first_line_, fmt::format("{:.300} could be a header or an edge, since {}; pass "
                                         "--header or --no-header",
                                         fmt::to_string(first_), cause));
  }

  void require_clear_first_row(char separator) const {
    if (first_is_like_an_edge_ == has_header_)
      ask_for_header(has_header_ ? "another line has such names" : "no other line has such names");
    // pandas writes such a header, and NetworkX, with spaces, such an edge.
    if (separator != ' ' && first_[0] == "0" && first_[1] == "1" &&
        (width_ == 2 || first_[2] == "2"))
      ask_for_header("it numbers the columns");
    if (first_[width_ - 1] == std::to_string(edges_ - 1) && !count_is_a_name_)
      ask_for_header("it counts the other rows");
  }

  /// Without `--columns`, nothing else shows that a field is a name and no more.
  void require_plain_names(std::int64_t line, const Row& row) {
    const auto require = [&](bool is_plain, std::string_view cause) {
      if (is_plain) return;
      ask_for_columns(line, fmt::format("{:.300} {}; correct the list unless that is meant",
                                        fmt::to_string(row), cause));
    };
    if (width_of(row) > width_)
      ask_for_columns(line, fmt::format("it has a value in column {}", width_of(row)));
    if (is_plain_form_ && columns_.relation && !is_word(row[1]))
      ask_for_columns(line, "it may have a weight, a time or its relation in any column");
    const bool has_numbers = is_whole_number(row[columns_.head]);
    if (edges_ == 0) has_numbers_ = has_numbers;
    if (edges_ == 1 && needs_comparing_ && !has_header_ && has_numbers != has_numbers_)
      ask_for_header("the next has another kind of name");
    for (const std::size_t end : {columns_.head, columns_.tail}) {
      require(is_whole_number(row[end]) == has_numbers_, "mixes whole numbers with other names");
      require(!is_plain_form_ || has_numbers_ || is_word(row[end]),
              "has an end that is neither a word nor a whole number");
    }
  }

  [[nodiscard]] bool chooses_by_name() const {
    return !std::ranges::all_of(file_.columns, is_whole_number);
  }

  /// Even as a comment, which may be prose about a source and a target.
  [[nodiscard]] bool is_surely_header(const Row& row) const {
    if (chooses_by_name()) return columns_chosen_in(row, file_.columns).has_value();
    return file_.has_header.value_or(true) && is_known_header(row) && has_only_usual_names(row);
  }

  void take_first(std::int64_t line, const Row& row) {
    first_ = row;
    first_line_ = line;
    width_ = width_of(row);
    const bool is_known = file_.has_header.value_or(true) && is_known_header(row);
    has_header_ = file_.has_header.value_or(is_known) || chooses_by_name();
    if (width_ == 1) {
      refuse_line(line,
                  "it has one column; an edge's separator is a tab, a comma, a semicolon, a bar or "
                  "spaces");
    }
    if (!file_.columns.empty()) {
      const auto chosen = columns_chosen_in(row, file_.columns);
      if (!chosen) {
        ask_for_columns(line, fmt::format("it lacks one of the columns {}, or has that name twice",
                                          file_.columns));
      }
      columns_ = *chosen;
      if (columns_.head == columns_.tail || columns_.relation == columns_.head ||
          columns_.relation == columns_.tail)
        ask_for_columns(line, "--columns has one column twice");
    } else if (is_known) {
      const auto named = columns_named_in(row);
      if (!named) ask_for_columns(line, "two columns are named like the head, relation or tail");
      columns_ = *named;
    } else if (width_ == 2 || width_ == 3) {
      if (width_ == 3) columns_ = {.relation = 1, .tail = 2};
      is_plain_form_ = true;
    } else {
      ask_for_columns(line,
                      fmt::format("it has {} columns, and no header with usual names", width_));
    }
    // Of the usual names, those like `node1` could as well be an entity's.
    needs_comparing_ = !file_.has_header && !chooses_by_name() &&
                       (!has_header_ || pattern_of(row[columns_.head]).ends_with('0'));
  }

  void take_edge(std::int64_t line, const Row& row) {
    const auto name_in = [&](std::size_t column) -> std::string_view {
      if (row[column].empty()) {
        refuse_line(line, fmt::format("a name is empty, in column {}; --columns chooses others",
                                      column + 1));
      }
      if (std::ranges::any_of(row[column], [](unsigned char letter) { return letter < ' '; }))
        refuse_line(line, fmt::format("the name {:.100?} has control characters", row[column]));
      return row[column];
    };
    const std::array ends{name_in(columns_.head), name_in(columns_.tail)};
    const std::string_view relation = columns_.relation ? name_in(*columns_.relation) : "edge";
    if (edges_ == 0 && std::ranges::all_of(ends, is_underline))
      refuse_line(line, "it underlines a header; remove it, or put \"# \" before it");
    if (file_.columns.empty()) require_plain_names(line, row);
    for (const std::size_t rival : columns_.rivals) {
      if (row[rival].empty()) continue;
      ask_for_columns(first_line_,
                      fmt::format("the column {:.100?} may be the relation", first_[rival]));
    }
    if (needs_comparing_ && !first_is_like_an_edge_ && row != first_) {
      first_is_like_an_edge_ = std::ranges::any_of(ends, [this](std::string_view end) {
        return pattern_of(end) == pattern_of(first_[columns_.head]) ||
               pattern_of(end) == pattern_of(first_[columns_.tail]);
      });
    }
    if (edges_ > 0 && std::ranges::count(row, first_[width_ - 1]) > 0) count_is_a_name_ = true;
    sink_(ends[0], relation, ends[1]);
    ++edges_;
  }

  const EdgeFile& file_;
  const EdgeSink& sink_;
  Row first_;
  std::int64_t first_line_ = 0;
  std::size_t width_ = 0;
  bool has_header_ = false;
  bool needs_comparing_ = false;  // Only the later rows can bear out what the first was taken for.
  bool first_is_like_an_edge_ = false;  // A later edge has one of its ends, but for the digits.
  bool count_is_a_name_ = false;        // A later row has the first row's last field.
  bool is_plain_form_ = false;
  bool has_numbers_ = false;  // The ends are whole numbers.
  std::int64_t edges_ = 0;
  Columns columns_;
};

}  // namespace

std::string read_edge_list(const EdgeFile& file, const EdgeSink& sink) try {
  return EdgeReader(file, sink).run();
} catch (const sk::Error& error) {
  throw sk::Error(error.kind(), error.cause(), {.path = file.path});
}

}  // namespace embed
