// The verbs that copy a run to and from a bucket.
#include <fmt/format.h>

#include "output.hpp"
#include "progress.hpp"
#include "verbs.hpp"

namespace cli {
namespace {

int report_copy(const Arguments& arguments, sk::Version version) {
  arguments.json ? print_json({{"current", version}})
                 : fmt::println("{} is at version {}", sk::printable(arguments.second), version);
  return exit_fine;
}

}  // namespace

int push(const Arguments& arguments) {
  const sk::Run run = arguments.open(whole_run(arguments.address));
  return report_copy(arguments, with_progress("uploading", [&](const sk::Progress& progress) {
                       return run.push(whole_run(arguments.second), arguments.all, progress);
                     }));
}

int pull(const Arguments& arguments) {
  sk::Run run = arguments.open(whole_run(arguments.second));
  return report_copy(arguments, with_progress("downloading", [&](const sk::Progress& progress) {
                       return run.pull(whole_run(arguments.address), arguments.all, progress);
                     }));
}

}  // namespace cli
