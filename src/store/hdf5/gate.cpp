#include "store/hdf5/gate.hpp"

#include <random>
#include <thread>

namespace shardkeep::hdf5 {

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
