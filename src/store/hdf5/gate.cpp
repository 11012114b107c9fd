#include "store/hdf5/gate.hpp"

#include <atomic>
#include <random>
#include <thread>

#include "base/imports.hpp"
#include "store/hdf5/library.hpp"

namespace shardkeep::hdf5 {
namespace {

std::mutex gate;
std::atomic<bool> uses_hdf5 = false;
std::atomic<bool> uses_mpi_io = false;

/// MPI's bindings for other languages pass calls on, and make none.
bool is_part_of_mpi(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with("libmpi") || name.starts_with("mca_") ||
         path.parent_path().filename() == "mpi4py";
}

void look_for_other_uses() {
  static std::atomic<std::uint64_t> known_loads = 0;
  const auto loads = count_of_loads();
  if (loads == known_loads) return;
  const std::array ours{static_cast<const void*>(&gate), address_in_library()};
  for_each_import(ours, [](const char* path, std::string_view symbol) {
    if (symbol == "H5open" || symbol == "H5Fopen" || symbol == "H5Fcreate") uses_hdf5 = true;
    if ((symbol == "MPI_File_open" || symbol.starts_with("mpi_file_open")) && !is_part_of_mpi(path))
      uses_mpi_io = true;
  });
  known_loads = loads;
}

}  // namespace

GatePass pass_gate(Comm& comm) {
  // Two saves could each get in on some of the ranks and then wait for each other. So a save goes
  // in only if it can on all ranks, and otherwise steps back for a random while.
  for (;;) {
    if (GatePass passed(gate, std::try_to_lock); comm.all(passed.owns_lock())) return passed;
    std::this_thread::sleep_for(std::chrono::microseconds(std::random_device()() % 10'000));
  }
}

OtherUses other_uses() {
  look_for_other_uses();
  return {uses_hdf5, uses_mpi_io};
}

void make_way_for(OtherUses coming) {
  static std::atomic<int> cleared_uses = 0;
  if (coming.hdf5) uses_hdf5 = true;
  if (coming.mpi_io) uses_mpi_io = true;
  const OtherUses now = other_uses();
  const int uses = (now.hdf5 ? 1 : 0) + (now.mpi_io ? 1 : 0);
  if (uses == cleared_uses) return;
  const GatePass waited(gate);
  cleared_uses = uses;
}

}  // namespace shardkeep::hdf5
