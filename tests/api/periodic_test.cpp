#include <atomic>

#include "support/counting.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

TEST_CASE_METHOD(Counting, "a periodic saver saves at the start, on its timer and at shutdown") {
  std::mutex mutex;
  std::atomic<int> commits = 0;
  options.hooks.on_commit = [&](auto, auto) { ++commits; };
  sk::PeriodicSaver saver(open(), state, mutex, 10ms);
  REQUIRE(commits >= 1);
  for (; commits < 3; std::this_thread::sleep_for(1ms)) {
    const std::scoped_lock lock(mutex);
    counter.json = "half changed";
    std::this_thread::sleep_for(1ms);
    counter.json = 0;
  }
  {
    const std::scoped_lock lock(mutex);
    sample.fill(9);
  }
  saver.close();
  sample.fill(0);
  REQUIRE(read_into(run, state).step == commits);
  REQUIRE(sample.holds(9));
  for (const auto version : versions_in(run)) {
    REQUIRE(sk::Run(run).info(std::to_string(version)).values["counter"]["state"] == 0);
  }
}

TEST_CASE_METHOD(Counting, "a periodic saver holds no lock while it waits for another rank") {
  struct Counted {
    void lock() { mutex.lock(); }
    void unlock() {
      mutex.unlock();
      ++releases;
    }
    std::mutex mutex;
    std::atomic<int> releases = 0;
  } counted;
  sk::PeriodicSaver saver(open(), state, counted, 10ms);
  std::unique_lock held(counted.mutex, std::defer_lock);
  if (rank_in() == 0) held.lock();
  // Rank 0 cannot capture, so the others' save cannot go on, and yet they get their lock back.
  while (rank_in() != 0 && counted.releases < 2) std::this_thread::sleep_for(1ms);
  idle_barrier();
  if (held) held.unlock();
  saver.close();
  REQUIRE(counted.releases >= 2);
}

TEST_CASE_METHOD(Counting, "a periodic saver that cannot save fails at once") {
  std::mutex mutex;
  auto ckpt = open();
  on_rank_0([&] { fs::remove(run / "versions"); });
  require_shared_error(sk::ErrorKind::io, {"versions"},
                       [&] { sk::PeriodicSaver(std::move(ckpt), state, mutex, 1h); });
}

TEST_CASE_METHOD(Counting, "a periodic saver that lives within an unwinding still saves last") {
  const auto serve = [&](std::mutex* mutex) {
    const sk::PeriodicSaver saver(open(), state, *mutex, 1h);
  };
  const auto fail = [&] {
    std::mutex mutex;
    const std::unique_ptr<std::mutex, decltype(serve)> on_the_way_out(&mutex, serve);
    throw std::runtime_error("something else");
  };
  REQUIRE_THROWS_AS(fail(), std::runtime_error);
  REQUIRE(versions_in(run) == Versions{1, 2});
}

}  // namespace
}  // namespace test
