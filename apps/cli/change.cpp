// The verbs that change a run.
#include <fmt/ranges.h>

#include "output.hpp"
#include "verbs.hpp"

namespace cli {

int switch_to(const Arguments& arguments) {
  const auto address = sk::Address::parse(arguments.address);
  if (address.selector.empty()) {
    throw sk::Error(sk::ErrorKind::misuse, "name the version to switch to, as in RUN@42");
  }
  const sk::Version version = sk::Run(address.run).switch_to(address.selector);
  arguments.json ? print_json({{"current", version}})
                 : fmt::println("version {} is now the current one", version);
  return exit_fine;
}

int snapshot(const Arguments& arguments) {
  const auto address = sk::Address::parse(arguments.address);
  const sk::Version version = sk::Run(address.run).snapshot(arguments.second, address.selector);
  arguments.json
      ? print_json({{"snapshot", arguments.second}, {"version", version}})
      : fmt::println("version {} is the snapshot {}", version, sk::printable(arguments.second));
  return exit_fine;
}

int prune(const Arguments& arguments) {
  sk::Run run(whole_run(arguments.address));
  const sk::Keep& keep = arguments.keep;
  auto versions = run.prunable(keep);
  // A mistyped metric would delete the very versions that were meant to stay.
  if (keep.best && std::ranges::none_of(run.list(), [&](const sk::Listing& listing) {
        return sk::flatten(listing.metrics).contains(keep.best->metric);
      })) {
    throw sk::Error(sk::ErrorKind::misuse,
                    fmt::format("no version has the metric {:?}", keep.best->metric));
  }
  if (!arguments.dry_run) versions = run.prune(keep);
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
