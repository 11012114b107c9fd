// The verbs that change a run.
#include <fmt/ranges.h>

#include "base/suggestion.hpp"
#include "output.hpp"
#include "progress.hpp"
#include "verbs.hpp"

namespace cli {
namespace {

/// A mistyped metric would delete the very versions that were meant to stay.
void require_metric(const sk::Run& run, const std::string& metric) {
  std::vector<std::string> known;
  for (const sk::Listing& listing : run.list()) {
    for (const auto& [name, value] : sk::flatten(listing.metrics)) known.push_back(name);
  }
  if (std::ranges::find(known, metric) != known.end()) return;
  throw sk::Error(sk::ErrorKind::misuse, fmt::format("no version has the metric {:?}{}", metric,
                                                     sk::suggestion(metric, known)));
}

}  // namespace

int switch_to(const Arguments& arguments) {
  const auto address = sk::Address::parse(arguments.address);
  if (address.selector.empty()) {
    throw sk::Error(sk::ErrorKind::misuse, "name the version to switch to, as in RUN@42");
  }
  const sk::Version version = with_progress(
      "switching", [&](const auto&) { return sk::Run(address.run).switch_to(address.selector); });
  arguments.json ? print_json({{"current", version}})
                 : fmt::println("version {} is now the current one", version);
  return exit_fine;
}

int snapshot(const Arguments& arguments) {
  const auto address = sk::Address::parse(arguments.address);
  const sk::Version version = with_progress("linking", [&](const auto&) {
    return sk::Run(address.run).snapshot(arguments.second, address.selector);
  });
  arguments.json
      ? print_json({{"snapshot", arguments.second}, {"version", version}})
      : fmt::println("version {} is the snapshot {}", version, sk::printable(arguments.second));
  return exit_fine;
}

int prune(const Arguments& arguments) {
  sk::Run run(whole_run(arguments.address));
  const sk::Keep& keep = arguments.keep;
  const auto versions = with_progress("pruning", [&](const auto&) {
    auto prunable = run.prunable(keep);
    if (keep.best) require_metric(run, keep.best->metric);
    return arguments.dry_run ? prunable : run.prune(keep);
  });
  if (arguments.json) {
    print_json({{"pruned", versions}, {"dry_run", arguments.dry_run}});
  } else if (versions.empty()) {
    fmt::println("nothing to prune");
  } else {
    fmt::println("{}: {}", arguments.dry_run ? "would prune" : "pruned", fmt::join(versions, " "));
  }
  return exit_fine;
}

}  // namespace cli
