// The verbs that read the stats.
#include <fmt/ranges.h>

#include <set>

#include "output.hpp"
#include "progress.hpp"
#include "verbs.hpp"

namespace cli {
namespace {

/// A spreadsheet would take text that starts with one of these for a formula.
std::string csv_text(const std::string& raw) {
  std::string text = sk::printable(raw);
  if (text.find_first_of("=+-@") == text.find_first_not_of(' ') && !text.empty())
    text.insert(0, "'");
  if (text.find_first_of("\",;") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::string cell(const sk::Json& value, bool csv) {
  if (value.is_number_float()) {
    return csv ? fmt::to_string(value.get<double>()) : fmt::format("{:.6g}", value.get<double>());
  }
  if (value.is_number()) return value.dump();
  const std::string text = value.is_string() ? value.get<std::string>() : sk::encode(value).dump();
  return csv ? csv_text(text) : text;
}

std::vector<Row> table_of(const std::vector<sk::Json>& lines, bool csv) {
  std::set<std::string> names;
  for (const auto& line : lines) {
    for (const auto& [name, value] : sk::flatten(line["metrics"])) names.insert(name);
  }
  const Row stamps{"version", "step", "epoch"};
  std::vector<Row> rows{stamps};
  for (const auto& name : names) {
    const std::string title = std::ranges::count(stamps, name) > 0 ? "metrics/" + name : name;
    rows[0].push_back(cell(title, csv));
  }
  for (const auto& line : lines) {
    Row& row = rows.emplace_back();
    for (const auto& stamp : stamps)
      row.push_back(line.contains(stamp) ? cell(line[stamp], csv) : "");
    const auto metrics = sk::flatten(line["metrics"]);
    for (const auto& name : names)
      row.push_back(metrics.contains(name) ? cell(metrics.at(name), csv) : "");
  }
  return rows;
}

}  // namespace

int stats(const Arguments& arguments) {
  const auto address = sk::Address::parse(arguments.address);
  const auto lines = with_progress(
      "reading", [&](const auto&) { return arguments.open(address.run).stats(address.selector); });
  if (arguments.json) {
    sk::Json json = sk::Json::array();
    for (const auto& line : lines) json.push_back(sk::encode(line));
    print_json(json);
  } else if (arguments.csv) {
    for (const Row& row : table_of(lines, true)) fmt::println("{}", fmt::join(row, ","));
  } else {
    print_table(table_of(lines, false));
  }
  return exit_fine;
}

int plot(const Arguments& arguments) {
  std::vector<sk::Address> runs;
  runs.reserve(arguments.addresses.size());
  for (const auto& text : arguments.addresses) runs.push_back(sk::Address::parse(text));
  sk::Plot options = arguments.plotting;
  if (!arguments.second.empty()) {
    options.destination = arguments.second;
  } else if (runs.size() == 1) {
    options.destination = runs[0].run / "plots";
  }
  const auto paths =
      with_progress("drawing", [&](const auto&) { return sk::plot(runs, options, arguments.s3); });
  if (arguments.json) {
    print_json(std::vector<std::string>(paths.begin(), paths.end()));
    return exit_fine;
  }
  for (const auto& path : paths) fmt::println("{}", sk::printable(path.string()));
  if (paths.empty()) fmt::println("the stats have no numbers to plot");
  return exit_fine;
}

}  // namespace cli
