// The verbs for what jobs have left in the local tier.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "mpi.hpp"
#include "output.hpp"

namespace cli {
namespace {

sk::Json json_of(const std::vector<sk::LocalRun>& runs) {
  sk::Json json = sk::Json::array();
  for (const auto& [run, folder, bytes, in_use, saves, freed] : runs) {
    sk::Json listed = sk::Json::array();
    for (const auto& [step, parent, time_seconds, ranks, held] : saves) {
      listed.push_back({{"step", step},
                        {"parent", parent},
                        {"time", time_seconds},
                        {"ranks", ranks},
                        {"held", held}});
    }
    json.push_back({{"run", sk::printable(run)},
                    {"folder", sk::printable(folder)},
                    {"bytes", bytes},
                    {"in_use", in_use},
                    {"freed", freed},
                    {"saves", std::move(listed)}});
  }
  return json;
}

const char* fate_of(const sk::LocalRun& slots) {
  if (slots.freed) return "freed";
  if (slots.in_use) return "kept, since a job is using them";
  return "kept, since the run may need them; resume it, use `local commit`, or pass --force";
}

}  // namespace

int local_list(const Arguments& arguments) {
  const auto runs = sk::list_local(arguments.address, arguments.second);
  if (arguments.json) {
    print_json(json_of(runs));
    return exit_fine;
  }
  if (runs.empty()) fmt::println("no slots");
  for (const auto& [run, folder, bytes, in_use, saves, freed] : runs) {
    fmt::println("{}: {}{}", sk::printable(run), size_text(bytes), in_use ? ", in use" : "");
    for (const auto& [step, parent, time_seconds, ranks, held] : saves) {
      fmt::println("  step {} at {}: ranks {} of {}", step, time_text(time_seconds),
                   fmt::join(held, " "), ranks);
    }
  }
  return exit_fine;
}

int local_free(const Arguments& arguments) {
  const auto runs = sk::free_local(arguments.address, arguments.second, arguments.force);
  if (arguments.json) {
    print_json(json_of(runs));
  } else {
    if (runs.empty()) fmt::println("no slots");
    for (const sk::LocalRun& one : runs) {
      fmt::println("{}: {} {}", sk::printable(one.run), size_text(one.bytes), fate_of(one));
    }
  }
  const bool refused =
      !arguments.second.empty() && !std::ranges::all_of(runs, &sk::LocalRun::freed);
  return refused ? exit_failed : exit_fine;
}

int local_commit(const Arguments& arguments) {
  return with_mpi([&](bool speak) {
    const sk::Transfer transfer{.writer = arguments.writer};
    const auto version =
        sk::commit_local(MPI_COMM_WORLD, arguments.address, whole_run(arguments.second), transfer);
    if (speak && arguments.json) print_json({{"version", version}});
    if (speak && !arguments.json) fmt::println("version {} is current", version);
    return exit_fine;
  });
}

}  // namespace cli
