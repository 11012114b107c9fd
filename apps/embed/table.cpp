#include "table.hpp"

#include <arrow/array.h>
#include <arrow/csv/reader.h>
#include <arrow/io/memory.h>
#include <arrow/table.h>
#include <arrow/util/utf8.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include <shardkeep/error.hpp>

namespace embed {
namespace {

constexpr auto nowhere = std::string_view::npos;

std::string_view trimmed(std::string_view text, std::string_view blanks = " \t") {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

/// Walks over the lines that are not blank, whatever ends them.
class Lines {
 public:
  explicit Lines(std::string_view all) : rest_(all) {}

  bool next() {
    while (!rest_.empty()) {
      text = rest_.substr(0, rest_.find_first_of("\r\n"));
      rest_.remove_prefix(text.size());
      rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<std::size_t>(1, rest_.size()));
      ++number;
      if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
      if (!trimmed(text, " \t\x1A").empty()) return true;
    }
    return false;
  }

  std::int64_t number = 0;
  std::string_view text;

 private:
  std::string_view rest_;
};

bool has_comment_mark(std::string_view line) {
  line = trimmed(line);
  return line.starts_with('#') || line.starts_with('%') || line.starts_with("//");
}

/// Excel's line `sep=;`.
bool names_separator(std::string_view line) { return line.size() == 5 && line.starts_with("sep="); }

/// NetworkX ends a line with a dict of attributes, which has any number of spaces and commas.
std::string_view without_dict(std::string_view line) {
  return line.ends_with('}') ? line.substr(0, line.find(" {")) : line;
}

/// Each quoted text becomes one quote.
std::string outside_quotes(std::string_view line) {
  std::string outside;
  for (bool quoted = false; const char letter : trimmed(without_dict(line))) {
    if (!quoted) outside += letter;
    if (letter == '"') quoted = !quoted;
  }
  return outside;
}

/// What may split the line. Names have commas and spaces far more often than tabs.
std::string separators_in(std::string_view line) {
  const std::string outside = outside_quotes(line);
  const auto tab = outside.find('\t');
  if (tab != nowhere && std::string_view(",;|").find(outside[tab - 1]) == nowhere) return "\t";
  std::string found;
  for (const char separator : {',', ';', '|', '\t'}) {
    if (outside.find(separator) != nowhere) found += separator;
  }
  return found.empty() ? " " : found;
}

/// Whether spaces would split all rows evenly too, as in `ann bob 3,6`.
bool fits_spaces_too(std::string_view text, char separator) {
  std::set<int> counts;
  for (Lines line(text); line.next();) {
    if (has_comment_mark(line.text)) continue;
    const std::string outside = outside_quotes(line.text);
    int count = 0;
    for (auto at = outside.find(' '); at != nowhere;) {
      const auto after = outside.find_first_not_of(' ', at);
      if (outside[at - 1] != separator && outside[after] != separator) ++count;
      at = outside.find(' ', after);
    }
    counts.insert(count);
    if (count == 0 || counts.size() > 1) return false;
  }
  return true;
}

char separator_of(std::string_view text) {
  for (Lines line(text); line.next();) {
    if (names_separator(line.text)) return line.text.back();
    if (has_comment_mark(line.text)) continue;
    std::string found = separators_in(line.text);
    if (found.size() == 1 && !trimmed(found).empty() && fits_spaces_too(text, found[0]))
      found += ' ';
    if (found.size() == 1) return found[0];
    refuse_line(line.number, fmt::format("the separator could be {:?} or {:?}; pass --separator",
                                         found[0], found[1]));
  }
  return ' ';
}

/// Arrow would take a quote after a blank for text, and a run of spaces for empty fields.
void append_row(std::string& csv, std::string_view line, char separator) {
  bool quoted = false;
  char last = separator;
  for (char letter : trimmed(line, separator == '\t' ? " " : " \t")) {
    if (letter == '\t' && separator != '\t' && !quoted && (separator == ' ' || last == separator))
      letter = ' ';
    if (letter == ' ' && last == separator && !quoted) continue;
    if (letter == '"') quoted = !quoted;
    csv += last = letter;
  }
}

template <class Value>
Value checked(arrow::Result<Value> result) {
  if (result.ok()) return std::move(result).ValueUnsafe();
  throw shardkeep::Error(shardkeep::ErrorKind::misuse,
                         shardkeep::printable(result.status().message()));
}

/// Arrow lets a quote run on over lines, and adds what follows a closing quote to the field.
void require_plain_quotes(const Lines& line, std::string_view field) {
  if (field.find('\n') != nowhere) refuse_line(line.number, "a quote is not closed");
  if (field.find('"') == nowhere && line.text.find(field) == nowhere)
    refuse_line(line.number, "there is text after a closing quote");
}

/// `csv` has rows and empty lines, each ended by a line feed.
std::shared_ptr<arrow::Table> parse(const std::shared_ptr<arrow::Buffer>& csv, char separator) {
  const std::string_view text(*csv);
  Lines first(text);
  first.next();
  arrow::csv::ReadOptions reading;
  reading.use_threads = false;
  reading.autogenerate_column_names = true;
  arrow::csv::ConvertOptions converting;
  for (auto column = std::ranges::count(first.text, separator); column >= 0; --column)
    converting.column_types[fmt::format("f{}", column)] = arrow::binary();
  arrow::csv::ParseOptions parsing;
  parsing.delimiter = separator;
  std::string uneven;
  std::string cause;
  parsing.invalid_row_handler = [&](const arrow::csv::InvalidRow& row) {
    uneven = row.text;
    cause = fmt::format("it has {} columns, and line {} has {}, with the separator {:?}",
                        row.actual_columns, first.number, row.expected_columns, separator);
    return arrow::csv::InvalidRowResult::Error;
  };
  auto table = checked(arrow::csv::TableReader::Make(arrow::io::default_io_context(),
                                                     std::make_shared<arrow::io::BufferReader>(csv),
                                                     reading, parsing, converting))
                   ->Read();
  for (Lines line(text); !uneven.empty() && line.next();) {
    if (line.text != uneven.substr(0, uneven.find('\n'))) continue;
    refuse_line(line.number, line.text == uneven ? cause : "a quote is not closed");
  }
  return checked(std::move(table));
}

void read_rows(std::string csv, char separator, const RowSink& sink) {
  const auto buffer = arrow::Buffer::FromString(std::move(csv));
  Lines line{std::string_view(*buffer)};
  if (!Lines(line).next()) return;
  arrow::TableBatchReader batches(parse(buffer, separator));
  while (const auto batch = checked(batches.Next())) {
    const auto columns = batch->columns();
    Row row(columns.size());
    for (std::int64_t i = 0; i < batch->num_rows() && line.next(); ++i) {
      for (std::size_t column = 0; column < row.size(); ++column) {
        const auto field = static_cast<const arrow::BinaryArray&>(*columns[column]).GetView(i);
        require_plain_quotes(line, field);
        row[column] = trimmed(field);
      }
      if (!std::ranges::all_of(row, &std::string::empty)) sink(line.number, row);
    }
  }
}

/// NumPy and SNAP write the header as a comment, and not always with the rows' separator.
Row fields_of(std::string_view line) {
  line = trimmed(line, "#%/ \t");
  Row fields;
  const char separator = separators_in(line)[0];
  std::string csv;
  append_row(csv, line, separator);
  try {
    read_rows(csv + '\n', separator, [&](std::int64_t, const Row& row) { fields = row; });
  } catch (const shardkeep::Error&) {
    return {};  // A comment may say anything.
  }
  return fields;
}

/// The rows alone, each on its own line still.
std::string without_comments(std::string_view text, char separator, bool drop_dicts,
                             const RowTest& is_header) {
  std::string csv;
  bool has_rows = false;
  std::int64_t lines_written = 0;
  for (Lines line(text); line.next();) {
    std::string_view row = drop_dicts ? without_dict(line.text) : line.text;
    std::string header;
    if (!has_rows && names_separator(row)) continue;
    if (!has_rows && is_header(fields_of(row))) {  // It takes the place of an earlier one.
      csv.clear();
      lines_written = 0;
      if (has_comment_mark(row))
        row = header =
            fmt::format(R"("{}")", fmt::join(fields_of(row), std::string{'"', separator, '"'}));
    } else if (has_comment_mark(row)) {
      const std::string_view bare = trimmed(row);
      if (bare.find_first_not_of(bare[0]) != 1 || bare[1] == ' ' || bare.find(separator) == nowhere)
        continue;
      refuse_line(line.number,
                  "it could be a comment or an edge; put a space after the mark, or the name in "
                  "double quotes");
    }
    if (!arrow::util::ValidateUTF8(row)) refuse_line(line.number, "it is not UTF-8");
    has_rows = has_rows || header.empty();
    csv.append(line.number - 1 - lines_written, '\n');
    append_row(csv, row, separator);
    csv += '\n';
    lines_written = line.number;
  }
  return csv;
}

std::string text_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 1 << 16> part{}; file.read(part.data(), part.size()).gcount() > 0;)
    text.append(part.data(), file.gcount());
  if (!file.eof()) throw shardkeep::Error(shardkeep::ErrorKind::io, "it cannot be read");
  if (text.find('\0') != nowhere)
    refuse_line(1, "the file is UTF-16, compressed or no text at all; save it as plain UTF-8");
  return text;
}

}  // namespace

void refuse_line(std::int64_t line, std::string_view cause) {
  throw shardkeep::Error(shardkeep::ErrorKind::misuse, fmt::format("line {}: {}", line, cause));
}

char read_table(const EdgeFile& file, const RowTest& is_header, const RowSink& sink) {
  arrow::util::InitializeUTF8();
  std::string text = text_of(file.path);
  const char separator = file.separator ? *file.separator : separator_of(text);
  text = without_comments(text, separator, separator == ' ' && !file.columns.empty(), is_header);
  read_rows(std::move(text), separator, sink);
  return separator;
}

}  // namespace embed
