// The verbs that print what is stored.
#include <fmt/ranges.h>

#include <array>

#include "output.hpp"
#include "verbs.hpp"

namespace cli {
namespace {

sk::Json optional_json(const std::optional<std::int64_t>& value) {
  return value ? sk::Json(*value) : sk::Json();
}

sk::Json listing_json(const sk::Listing& listing) {
  return {{"version", listing.version},
          {"snapshot", listing.snapshot.empty() ? sk::Json() : sk::Json(listing.snapshot)},
          {"current", listing.current},
          {"abandoned", listing.abandoned},
          {"pinned", listing.pinned},
          {"problem", listing.problem.empty() ? sk::Json() : sk::Json(listing.problem)},
          {"step", listing.step},
          {"epoch", optional_json(listing.epoch)},
          {"time", listing.time_seconds},
          {"ranks", listing.ranks},
          {"bytes", listing.bytes},
          {"metrics", sk::encode(listing.metrics)}};
}

Row listing_row(const sk::Listing& listing) {
  std::string status = listing.snapshot.empty() ? "" : "snapshot " + listing.snapshot;
  if (listing.current) status = "current";
  if (listing.abandoned) status = "abandoned";
  if (listing.pinned) status += status.empty() ? "pinned" : ", pinned";
  if (!listing.problem.empty()) {
    return {fmt::to_string(listing.version), "", "", "", "", status, listing.problem};
  }
  return {fmt::to_string(listing.version), fmt::to_string(listing.step),
          time_text(listing.time_seconds), fmt::to_string(listing.ranks),
          size_text(listing.bytes),        status,
          metrics_text(listing.metrics)};
}

sk::Json info_json(const sk::VersionInfo& info) {
  sk::Json tensors = sk::Json::array();
  for (const auto& tensor : info.tensors) {
    tensors.push_back(
        {{"component", tensor.key.component},
         {"name", tensor.key.name},
         {"holder", tensor.key.holder.empty() ? sk::Json() : sk::Json(tensor.key.holder)},
         {"dtype", sk::dtype_name(tensor.dtype)},
         {"shape", tensor.shape},
         {"bytes", tensor.bytes()},
         {"file", tensor.file},
         {"dataset", tensor.dataset},
         {"offset", tensor.offset_bytes},
         {"digest", fmt::format("{:016x}", tensor.digest)}});
  }
  sk::Json values = sk::Json::object();
  for (const auto& [component, named] : info.values) {
    for (const auto& [name, value] : named) values[component][name] = sk::encode(value);
  }
  return {{"version", info.version},
          {"id", info.id},
          {"run_id", info.run_id},
          {"parent", info.parent},
          {"step", info.step},
          {"epoch", optional_json(info.epoch)},
          {"time", info.time_seconds},
          {"ranks", info.ranks},
          {"job_id", info.job_id.empty() ? sk::Json() : sk::Json(info.job_id)},
          {"restart_count", info.restart_count},
          {"block_bytes", info.block_bytes},
          {"config", sk::encode(info.config)},
          {"metrics", sk::encode(info.metrics)},
          {"extra", sk::encode(info.extra)},
          {"attributes", sk::encode(info.attributes)},
          {"values", std::move(values)},
          {"tensors", std::move(tensors)}};
}

void print_info(const sk::VersionInfo& info) {
  std::vector<Row> tensors{{"TENSOR", "DTYPE", "SHAPE", "SIZE", "DIGEST"}};
  std::int64_t bytes = 0;
  for (const auto& tensor : info.tensors) {
    bytes = std::min(bytes + tensor.bytes(), std::int64_t{1} << 62);
    tensors.push_back({tensor.key.text(),
                       tensor.is_json ? "json" : std::string(sk::dtype_name(tensor.dtype)),
                       fmt::to_string(tensor.shape), size_text(tensor.bytes()),
                       fmt::format("{:016x}", tensor.digest)});
  }
  std::vector<Row> facts{{"version", fmt::to_string(info.version)},
                         {"step", fmt::to_string(info.step)}};
  if (info.epoch) facts.push_back({"epoch", fmt::to_string(*info.epoch)});
  facts.push_back(
      {"saved", fmt::format("{} by {} ranks", time_text(info.time_seconds), info.ranks)});
  if (!info.job_id.empty()) {
    facts.push_back({"job", fmt::format("{}, restart {}", info.job_id, info.restart_count)});
  }
  if (info.parent > 0) facts.push_back({"parent", fmt::to_string(info.parent)});
  facts.push_back({"tensors", fmt::format("{}, {}", info.tensors.size(), size_text(bytes))});
  if (!info.metrics.empty()) facts.push_back({"metrics", metrics_text(info.metrics)});
  for (const auto& [name, value] : {std::pair{"config", &info.config},
                                    {"extra", &info.extra},
                                    {"attributes", &info.attributes}}) {
    if (!value->empty()) facts.push_back({name, sk::encode(*value).dump()});
  }
  print_table(facts);
  fmt::println("");
  print_table(tensors);
}

}  // namespace

int list(const Arguments& arguments) {
  const auto address = whole_run(arguments.address);
  const auto listings = arguments.open(address).list();
  if (listings.empty()) {
    throw sk::Error(sk::ErrorKind::absent, "there is no checkpoint here", {.path = address});
  }
  sk::Json json = sk::Json::array();
  std::vector<Row> rows{{"VERSION", "STEP", "SAVED", "RANKS", "SIZE", "STATUS", "METRICS"}};
  bool fine = true;
  for (const auto& listing : listings) {
    json.push_back(listing_json(listing));
    rows.push_back(listing_row(listing));
    fine = fine && (listing.problem.empty() || !listing.current);
  }
  arguments.json ? print_json(json) : print_table(rows);
  return fine ? exit_fine : exit_failed;
}

int show(const Arguments& arguments) {
  const auto address = sk::Address::parse(arguments.address);
  const auto info = arguments.open(address.run).info(address.selector);
  arguments.json ? print_json(info_json(info)) : print_info(info);
  return exit_fine;
}

int diff(const Arguments& arguments) {
  const auto address = sk::Address::parse(arguments.address);
  const auto differences =
      arguments.open(address.run)
          .diff(address.selector, sk::Address::parse(arguments.second), progress_bar("comparing"));
  constexpr std::array kinds{"only_in_first", "only_in_second", "dtype", "shape", "contents"};
  sk::Json json = sk::Json::array();
  std::vector<Row> rows;
  for (const auto& [key, kind, detail] : differences) {
    const char* name = kinds.at(static_cast<std::size_t>(kind));
    json.push_back({{"key", key}, {"kind", name}, {"detail", detail}});
    rows.push_back({key, name, detail});
  }
  if (arguments.json) {
    print_json({{"identical", differences.empty()}, {"differences", json}});
  } else {
    print_table(differences.empty() ? std::vector<Row>{{"identical"}} : rows);
  }
  return differences.empty() ? exit_fine : exit_failed;
}

}  // namespace cli
