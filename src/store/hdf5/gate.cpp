#include "store/hdf5/gate.hpp"

#include <cstdlib>
#include <random>
#include <thread>

#include "base/process.hpp"
#include "store/hdf5/handle.hpp"

namespace shardkeep::hdf5 {

void start_library() {
  static std::once_flag started;
  std::call_once(started, [] {
    // A forked child must not shut HDF5 down: it may have inherited its lock, or a shared file.
    static const HomeProcess home;
    if (H5dont_atexit() >= 0) {
      std::atexit([] {
        if (!home.is_left()) H5close();
      });
    }
    check(H5open(), "H5open");
  });
}

std::string library_version() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  check(H5get_libversion(&major, &minor, &release), "H5get_libversion");
  return fmt::format("{}.{}.{}, parallel", major, minor, release);
}

std::unique_lock<std::mutex> pass_gate(Comm& comm) {
  static std::mutex gate;
  // Two saves could each get in on some of the ranks and then wait for each other. So a save goes
  // in only if it can on all ranks, and otherwise steps back for a random while.
  for (;;) {
    if (std::unique_lock passed(gate, std::try_to_lock); comm.all(passed.owns_lock()))
      return passed;
    std::this_thread::sleep_for(std::chrono::microseconds(std::random_device()() % 10'000));
  }
}

}  // namespace shardkeep::hdf5
