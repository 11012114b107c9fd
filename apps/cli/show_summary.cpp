#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <set>

#include "base/secrets.hpp"
#include "show.hpp"

namespace cli {
namespace {

constexpr std::size_t most_component_rows = 7;

/// Components that are counted together.
struct Tally {
  std::int64_t tensors = 0;
  std::int64_t values = 0;
  std::int64_t bytes = 0;
  std::map<std::string, std::int64_t> bytes_by_type;
  std::map<std::string, std::int64_t> bytes_by_layout;

  void add(const sk::TensorInfo& tensor) {
    ++tensors;
    add_bytes(bytes, tensor.bytes());
    if (tensor.bytes() == 0) return;
    add_bytes(bytes_by_type[type_text(tensor)], tensor.bytes());
    if (!tensor.layout.empty()) add_bytes(bytes_by_layout[tensor.layout], tensor.bytes());
  }
};

/// The names, from the one with the most bytes down.
std::vector<std::string> by_size(const std::map<std::string, std::int64_t>& sizes) {
  std::vector<std::string> names;
  names.reserve(sizes.size());
  for (const auto& [name, bytes] : sizes) names.push_back(name);
  std::ranges::stable_sort(names, std::greater(),
                           [&](const std::string& name) { return sizes.at(name); });
  return names;
}

std::vector<Row> component_rows(const sk::VersionInfo& info) {
  std::map<std::string, std::int64_t> sizes;
  for (const auto& tensor : info.tensors) add_bytes(sizes[tensor.key.component], tensor.bytes());
  for (const auto& [component, values] : info.values) sizes.try_emplace(component);
  std::vector<std::string> names = by_size(sizes);
  std::map<std::string, std::size_t> row_of;
  for (const std::string& name : names)
    row_of.emplace(name, std::min(row_of.size(), most_component_rows - 1));
  if (names.size() > most_component_rows) {
    names.resize(most_component_rows);
    names.back() = fmt::format("({} more)", sizes.size() - most_component_rows + 1);
  }
  std::vector<Tally> tallies(names.size());
  for (const auto& tensor : info.tensors) tallies[row_of[tensor.key.component]].add(tensor);
  for (const auto& [component, values] : info.values) {
    tallies[row_of[component]].values += std::ranges::count_if(
        values, [](const auto& one) { return !one.first.starts_with(".hints/"); });
  }
  const auto listed = [](const auto& sizes_by_name, std::size_t columns) {
    return shortened(fmt::to_string(fmt::join(by_size(sizes_by_name), ", ")), columns);
  };
  std::vector<Row> rows{{"COMPONENT", "TENSORS", "VALUES", "SIZE", "DTYPES", "LAYOUTS"}};
  for (std::size_t row = 0; const Tally& tally : tallies) {
    rows.push_back({shortened(names[row++], 18), fmt::to_string(tally.tensors),
                    fmt::to_string(tally.values), tally.tensors > 0 ? size_text(tally.bytes) : "",
                    listed(tally.bytes_by_type, 20), listed(tally.bytes_by_layout, 29)});
  }
  return rows;
}

std::string sharing_text(const std::vector<sk::Sharer>& sharers) {
  struct Group {
    std::vector<std::string> versions;
    std::vector<std::string> snapshots;
  };
  std::map<std::int64_t, Group, std::greater<>> by_bytes;
  for (const auto& [version, snapshot, bytes] : sharers) {
    if (snapshot.empty()) {
      by_bytes[bytes].versions.push_back(fmt::to_string(version));
    } else {
      by_bytes[bytes].snapshots.push_back(snapshot);
    }
  }
  std::vector<std::string> parts;
  for (const auto& [bytes, group] : by_bytes) {
    std::vector<std::string> whom;
    for (const auto& [kind, names] :
         {std::pair{"snapshot", &group.snapshots}, {"version", &group.versions}}) {
      if (!names->empty())
        whom.push_back(
            fmt::format("{}{} {}", kind, names->size() > 1 ? "s" : "", fmt::join(*names, ", ")));
    }
    parts.push_back(fmt::format("{} with {}", size_text(bytes), fmt::join(whom, " and ")));
  }
  return parts.empty() ? "no files with other versions" : fmt::to_string(fmt::join(parts, "; "));
}

std::string tensors_text(const std::vector<sk::TensorInfo>& tensors) {
  std::int64_t bytes = 0;
  std::int64_t tied_bytes = 0;
  std::set<std::pair<std::string, std::int64_t>> places;
  for (const auto& tensor : tensors) {
    add_bytes(bytes, tensor.bytes());
    if (!places.emplace(tensor.file, tensor.offset_bytes).second)
      add_bytes(tied_bytes, tensor.bytes());
  }
  return fmt::format(
      "{}, {}{}", tensors.size(), size_text(bytes),
      tied_bytes > 0
          ? fmt::format(" ({} of it under a second name, and stored once)", size_text(tied_bytes))
          : "");
}

}  // namespace

void print_summary(const sk::VersionInfo& info, const std::vector<sk::Sharer>& sharers) {
  std::vector<Row> facts{{"version", fmt::to_string(info.version)},
                         {"step", fmt::to_string(info.step)}};
  if (info.epoch) facts.push_back({"epoch", fmt::to_string(*info.epoch)});
  facts.push_back({"saved", fmt::format("{} by {}", time_text(info.time_seconds),
                                        sk::count_text(info.ranks, "rank"))});
  if (!info.job_id.empty())
    facts.push_back({"job", fmt::format("{}, restart {}", info.job_id, info.restart_count)});
  if (info.parent > 0) facts.push_back({"parent", fmt::to_string(info.parent)});
  facts.push_back({"tensors", tensors_text(info.tensors)});
  if (const auto& cost = info.cost) {
    facts.push_back({"cost", fmt::format("{} written in {:.2f} s at {}, with a stall of {:.3f} s",
                                         size_text(cost->written_bytes), cost->seconds,
                                         sk::rate_text(cost->written_bytes, cost->seconds),
                                         cost->stall_seconds)});
  }
  facts.push_back({"shares", sharing_text(sharers)});
  if (!info.metrics.empty()) facts.push_back({"metrics", metrics_text(info.metrics)});
  for (const auto& [name, value] : {std::pair{"config", sk::without_secrets(info.config)},
                                    {"extra", sk::without_secrets(info.extra)},
                                    {"attributes", sk::without_secrets(info.attributes)}}) {
    if (!value.empty()) facts.push_back({name, sk::encode(value).dump()});
  }
  for (Row& fact : facts) fact[1] = shortened(fact[1], 88);
  print_table(facts);
  fmt::println("");
  print_table(component_rows(info));
}

}  // namespace cli
