// slot-seeds SCRATCH CORPUS: makes local saves, and writes their slots in the form of `fuzz_slot`.

#include <fstream>

#include "store/local/slot_folder.hpp"
#include "support/sample.hpp"

namespace shardkeep {
namespace {

void save_locally(const fs::path& scratch, int steps, const Component& component) {
  Options options{.local = {.dir = scratch, .every_steps = 1}};
  options.transfer.block_bytes = 64;
  options.log.level = LogLevel::error;
  State state;
  state.add("m", component);
  Checkpointer ckpt(MPI_COMM_SELF, scratch / std::to_string(steps), options);
  for (int step = 1; step <= steps; ++step) {
    ckpt.step(state, step, {{"loss", step}}, {.epoch = 1});
    ckpt.wait();
  }
}

void write_seeds(const fs::path& scratch, const fs::path& corpus) {
  fs::create_directories(scratch);
  std::vector<std::int32_t> numbers(20, 7);
  save_locally(scratch, 1, [&](Entries& entries) {
    entries.tensor("a", host_tensor(numbers.data(), DType::int32, {4, 5}));
    entries.tensor("b", host_tensor(numbers.data(), DType::int32, {4, 5}));
  });
  save_locally(scratch, 2, [&](Entries& entries) {
    entries.value("v", Json::binary({1}), {});
    entries.value(Slot{"r", per_rank()}, 1, {});
  });
  for (int number = 0; const SlotFolder& folder : SlotFolder::all_in(scratch)) {
    for (const fs::path& path : folder.slots()) {
      const auto slot = SealedSlot::open(path);
      if (!slot) continue;
      const Seal& seal = slot->seal();
      const std::string file = read_file(path, 1 << 20).value_or("");
      std::ofstream(corpus / ("slot" + std::to_string(number++)), std::ios::binary)
          << seal.text() << '\0'
          << file.substr(seal_bytes, seal.trailer_offset + seal.index_bytes - seal_bytes)
          << slot->description();
    }
  }
}

}  // namespace
}  // namespace shardkeep

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  int threads = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &threads);
  shardkeep::write_seeds(argv[1], argv[2]);
  return MPI_Finalize();
} catch (const std::exception& error) {
  fmt::println(stderr, "{}", error.what());
  return 1;
}
