#include "show.hpp"

#include <fmt/ranges.h>

#include <set>

#include "base/secrets.hpp"
#include "base/suggestion.hpp"
#include "progress.hpp"
#include "verbs.hpp"

namespace cli {
namespace {

sk::Json info_json(const sk::VersionInfo& info, const std::vector<sk::Sharer>& sharers) {
  sk::Json tensors = sk::Json::array();
  for (const auto& tensor : info.tensors) {
    tensors.push_back({{"component", tensor.key.component},
                       {"name", tensor.key.name},
                       {"holder", json_or_null(tensor.key.holder)},
                       {"dtype", sk::dtype_name(tensor.dtype)},
                       {"shape", tensor.shape},
                       {"bytes", tensor.bytes()},
                       {"file", tensor.file},
                       {"dataset", tensor.dataset},
                       {"offset", tensor.offset_bytes},
                       {"digest", fmt::format("{:016x}", tensor.digest)},
                       {"layout", json_or_null(tensor.layout)}});
  }
  sk::Json values = sk::Json::object();
  for (const auto& [component, named] : info.values) {
    for (const auto& [name, value] : named) values[component][name] = sk::encode(value);
  }
  sk::Json shares = sk::Json::array();
  for (const auto& [version, snapshot, bytes] : sharers) {
    shares.push_back({{"version", version > 0 ? sk::Json(version) : sk::Json()},
                      {"snapshot", json_or_null(snapshot)},
                      {"bytes", bytes}});
  }
  sk::Json cost;
  if (info.cost) {
    cost = {{"stall", info.cost->stall_seconds},
            {"seconds", info.cost->seconds},
            {"bytes", info.cost->written_bytes}};
  }
  return {{"version", info.version},
          {"id", info.id},
          {"run_id", info.run_id},
          {"parent", info.parent},
          {"step", info.step},
          {"epoch", json_or_null(info.epoch)},
          {"time", info.time_seconds},
          {"ranks", info.ranks},
          {"job_id", json_or_null(info.job_id)},
          {"restart_count", info.restart_count},
          {"block_bytes", info.block_bytes},
          {"config", sk::encode(sk::without_secrets(info.config))},
          {"metrics", sk::encode(info.metrics)},
          {"extra", sk::encode(sk::without_secrets(info.extra))},
          {"attributes", sk::encode(sk::without_secrets(info.attributes))},
          {"cost", std::move(cost)},
          {"shares", std::move(shares)},
          {"values", std::move(values)},
          {"tensors", std::move(tensors)}};
}

void print_tensors(const std::vector<sk::TensorInfo>& tensors) {
  std::vector<Row> rows{{"TENSOR", "DTYPE", "SHAPE", "SIZE", "DIGEST", "LAYOUT"}};
  for (const auto& tensor : tensors) {
    rows.push_back({tensor.key.text(), type_text(tensor), fmt::to_string(tensor.shape),
                    size_text(tensor.bytes()), fmt::format("{:016x}", tensor.digest),
                    tensor.layout});
  }
  print_table(rows);
}

/// The runs of whole parts in the tensors' keys that have as many parts as `typed`.
std::vector<std::string> pieces_like(const std::string& typed,
                                     const std::vector<sk::TensorInfo>& tensors) {
  const auto is_separator = [](char letter) { return letter == '.' || letter == '/'; };
  const std::size_t parts = std::ranges::count_if(typed, is_separator) + 1;
  std::set<std::string> pieces;
  for (const auto& tensor : tensors) {
    const std::string key = tensor.key.text();
    std::vector<std::size_t> starts{0};
    for (std::size_t at = 0; at <= key.size(); ++at) {
      if (at == key.size() || is_separator(key[at])) starts.push_back(at + 1);
    }
    for (std::size_t first = 0; first + parts < starts.size(); ++first)
      pieces.insert(key.substr(starts[first], starts[first + parts] - starts[first] - 1));
  }
  return {pieces.begin(), pieces.end()};
}

void keep_matching(const std::string& filter, std::vector<sk::TensorInfo>& tensors) {
  const auto differs = [pattern = "*" + filter + "*"](const sk::TensorInfo& tensor) {
    return !sk::matches(pattern, tensor.key.text());
  };
  if (std::ranges::all_of(tensors, differs)) {
    throw sk::Error(sk::ErrorKind::absent,
                    fmt::format("no tensor's name has {:?} in it{}", filter,
                                sk::suggestion(filter, pieces_like(filter, tensors))));
  }
  std::erase_if(tensors, differs);
}

}  // namespace

int show(const Arguments& arguments) {
  const auto address = sk::Address::parse(arguments.address);
  const sk::Run run = arguments.open(address.run);
  auto [info, sharers] = with_progress("reading", [&](const auto&) {
    return std::pair{run.info(address.selector), run.sharers(address.selector)};
  });
  const auto& [tree, depth, filter] = arguments.view;
  if (filter) keep_matching(*filter, info.tensors);
  if (arguments.json) {
    print_json(info_json(info, sharers));
  } else if (tree || depth) {
    print_tree(info.tensors, depth.value_or(std::numeric_limits<int>::max()));
  } else if (filter) {
    print_tensors(info.tensors);
  } else {
    print_summary(info, sharers);
    fmt::println("\nFor the tensors, add --tree or --filter TEXT. --json has everything.");
  }
  return exit_fine;
}

}  // namespace cli
