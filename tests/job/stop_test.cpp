#include <csignal>

#include "base/clock.hpp"
#include "support/counting.hpp"

namespace test {
namespace {

struct Stopping : Counting {
  /// Trains until a step saves, and returns what it said.
  sk::Stepped until_saving(sk::Checkpointer& ckpt) {
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
      if (const auto stepped = ckpt.step(state, ++last_step); stepped.saving) return stepped;
    }
  }

  std::int64_t last_step = 0;
};

TEST_CASE_METHOD(Stopping, "commands from outside save, and then stop for good") {
  auto ckpt = open();
  on_rank_0([&] { REQUIRE_FALSE(sk::Run(run).request_save()); });
  REQUIRE_FALSE(until_saving(ckpt).stop);
  const auto first = last_step;
  on_rank_0([&] { REQUIRE_FALSE(sk::Run(run).request_stop()); });
  const auto stepped = until_saving(ckpt);
  REQUIRE(stepped.cause == sk::StopCause::command);
  REQUIRE(stepped.exit_code == 76);
  REQUIRE(saved_steps() == Steps{first, last_step});
}

TEST_CASE_METHOD(Stopping, "a request never reaches the next job") {
  on_rank_0([&] {
    require_error(sk::ErrorKind::absent, {"no run"}, [&] { sk::Run(run).request_stop(); });
  });
  auto ckpt = open();
  on_rank_0([&] { REQUIRE_FALSE(sk::Run(run).request_stop()); });
  const std::string late = text_of(run / "stop.request");
  ckpt.close();
  on_rank_0(
      [&] { require_error(sk::ErrorKind::io, {"no job"}, [&] { sk::Run(run).request_stop(); }); });

  options.every.seconds = 0.6;
  ckpt = open();
  on_rank_0([&] { put(run / "stop.request", late); });
  REQUIRE_FALSE(until_saving(ckpt).stop);
}

TEST_CASE_METHOD(Stopping, "signals at different steps cause one save, and a command outranks them",
                 "[consensus]") {
  options.stop.on_signal = true;
  options.hooks.on_save_start = [&](std::int64_t) {
    std::raise(SIGTERM);
    if (rank_in() == 0) sk::Run(run).request_stop();
  };
  auto ckpt = open();
  sk::Stepped stepped;
  for (; !stepped.stop; stepped = ckpt.step(state, ++last_step)) {
    if (last_step >= rank_in()) std::raise(SIGUSR1);
  }
  REQUIRE(stepped.cause == sk::StopCause::command);
  for (int more = 1; more < 6; ++more) REQUIRE_FALSE(ckpt.step(state, last_step + more).saving);
  REQUIRE(saved_steps() == Steps{last_step});
}

TEST_CASE_METHOD(Stopping,
                 "the clock stops a job early by the time that its saves were seen to take") {
  options.stop = {.end_time_seconds = sk::wall_seconds() + 1000, .margin_seconds = 996};
  options.background.in_step = false;
  options.hooks.on_commit = [](sk::Version version, std::int64_t) {
    if (version == 1) std::this_thread::sleep_for(std::chrono::milliseconds(800));
  };
  auto ckpt = open();
  REQUIRE_FALSE(until_saving(ckpt).stop);  // Half-way, to measure it. Two more would not fit.
  const auto measured = last_step;
  const auto stepped = until_saving(ckpt);
  REQUIRE(stepped.cause == sk::StopCause::clock);
  REQUIRE(stepped.exit_code == 75);
  REQUIRE(last_step <= measured + 2);
}

TEST_CASE_METHOD(Stopping,
                 "the clock can be turned off, and a mean time between failures sets a timer") {
  options.stop = {.on_clock = false, .end_time_seconds = 1};
  options.every.mtbf_seconds = 0.1;
  auto ckpt = open();
  REQUIRE_FALSE(until_saving(ckpt).stop);
}

}  // namespace
}  // namespace test
