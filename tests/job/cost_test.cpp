// What a job and a version say of their costs and layouts.
#include <regex>

#include "support/job.hpp"
#include "support/log.hpp"
#include "support/sample.hpp"

namespace test {
namespace {

double number_in(const std::string& log, const std::string& pattern) {
  std::smatch found;
  INFO(log);
  REQUIRE(std::regex_search(log, found, std::regex(pattern)));
  return std::stod(found[1]);
}

TEST_CASE("a version records how the ranks held each tensor") {
  const TempRun run;
  Sample sample(MPI_COMM_WORLD);
  sample.add("all", {8, 12}, Layout::replicated).add("one", {8, 12}, Layout::one_rank);
  sample.add("rows", {8, 12}, Layout::rows).add("columns", {8, 12}, Layout::columns);
  sample.add("flat", {7, 13}, Layout::flat).fill(1);
  save_once(run, sample.state());
  const auto info = sk::Reader(MPI_COMM_WORLD, run).info().value_or(sk::VersionInfo());
  const std::map<std::string, std::string> wanted{{"all", "replicated"},
                                                  {"one", "one rank"},
                                                  {"rows", "split(0)"},
                                                  {"columns", "split(1)"},
                                                  {"flat", "flat"}};
  REQUIRE(info.tensors.size() == wanted.size());
  for (const auto& tensor : info.tensors)
    REQUIRE(tensor.layout == (size_of() > 1 ? wanted.at(tensor.key.name) : "one rank"));
}

TEST_CASE("a stall is the time for which the caller was held, and finish adds the stalls up") {
  using namespace std::chrono_literals;
  const TempRun run;
  Sample sample(MPI_COMM_WORLD);
  sample.add("rows", {64, 64}, Layout::rows).fill(1);
  const sk::State state = sample.state();
  sk::Options options;
  options.hooks.on_save_start = [](auto) { std::this_thread::sleep_for(100ms); };
  options.background.overlap = true;
  options.incremental.enabled = true;
  const std::string log = log_of([&] {
    sk::Checkpointer ckpt(MPI_COMM_WORLD, run, options);
    ckpt.save(state, 1);
    ckpt.save_async(state, 2);
    std::this_thread::sleep_for(300ms);  // The save cannot end before its fence.
    ckpt.fence();
    ckpt.finish(state);
    ckpt.finish(state);
  });
  const auto blocking = sk::Run(run).info("1").cost.value_or(sk::SaveCost());
  const auto behind = sk::Run(run).info("2").cost.value_or(sk::SaveCost());
  REQUIRE(blocking.stall_seconds >= 0.1);
  REQUIRE(blocking.written_bytes == sk::Run(run).list()[0].bytes);
  REQUIRE(behind.stall_seconds >= 0.1);
  REQUIRE(behind.seconds - behind.stall_seconds >= 0.29);
  REQUIRE(behind.written_bytes < blocking.written_bytes);
  if (rank_in() != 0) return;
  const double first =
      number_in(log, R"(version 1 in \S+ s: \S+ KiB at \S+ \S+/s, with a stall of (\S+) s)");
  const double second = number_in(log, R"(version 2 in .*, with a stall of (\S+) s)");
  REQUIRE(number_in(log, R"(checkpoints cost (\S+) s of \S+ s \(\S+%\): \S+ s for 2 versions)") >=
          first + second - 0.01);
  REQUIRE(log.find("checkpoints cost") == log.rfind("checkpoints cost"));
}

}  // namespace
}  // namespace test
