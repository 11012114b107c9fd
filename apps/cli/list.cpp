#include <fmt/format.h>

#include "output.hpp"
#include "progress.hpp"
#include "verbs.hpp"

namespace cli {
namespace {

sk::Json listing_json(const sk::Listing& listing) {
  return {{"version", listing.version},   {"snapshot", json_or_null(listing.snapshot)},
          {"current", listing.current},   {"abandoned", listing.abandoned},
          {"pinned", listing.pinned},     {"problem", json_or_null(listing.problem)},
          {"step", listing.step},         {"epoch", json_or_null(listing.epoch)},
          {"time", listing.time_seconds}, {"ranks", listing.ranks},
          {"bytes", listing.bytes},       {"metrics", sk::encode(listing.metrics)},
          {"diverged", listing.diverged}};
}

Row listing_row(const sk::Listing& listing) {
  std::string status = listing.snapshot.empty() ? "" : "snapshot " + listing.snapshot;
  if (listing.current) status = "current";
  if (listing.abandoned) status = "abandoned";
  if (listing.pinned) status += status.empty() ? "pinned" : ", pinned";
  if (!listing.diverged.empty()) status += status.empty() ? "DIVERGED" : ", DIVERGED";
  if (!listing.problem.empty()) {
    return {fmt::to_string(listing.version), "", "", "", "", status, listing.problem};
  }
  return {fmt::to_string(listing.version), fmt::to_string(listing.step),
          time_text(listing.time_seconds), fmt::to_string(listing.ranks),
          size_text(listing.bytes),        status,
          metrics_text(listing.metrics)};
}

}  // namespace

int list(const Arguments& arguments) {
  const auto address = whole_run(arguments.address);
  const auto listings =
      with_progress("listing", [&](const auto&) { return arguments.open(address).list(); });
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

}  // namespace cli
