// HDF5 does not always return from a collective call that fails on one rank. The watchdog asks
// these probes for a cause, which they find through a descriptor of their own.
#pragma once

#include "base/file.hpp"
#include "comm/watchdog.hpp"
#include "store/hdf5/shared_file.hpp"

namespace shardkeep::hdf5 {

/// MPI-IO loses `errno`. Writing the ends of segments directly, which does no harm, shows what the
/// system says to them. Their offsets are in the file. Empty if it takes them.
[[nodiscard]] std::string try_directly(File& file, std::span<const Segment> segments = {});

/// Every rank has just opened the file alone, and a rank whose second open fails never returns.
[[nodiscard]] Watchdog::Probe open_probe(File& file);

/// Once all ranks are there, closing starts with rank 0 rewriting the superblock, which clears a
/// flag. If storage answers and the flag stays, that write has failed.
class CloseWatch {
 public:
  explicit CloseWatch(File& file) : file_(file) {}

  /// On rank 0, before the ranks meet to close.
  void mark();
  [[nodiscard]] Watchdog::Probe probe();
  /// After the close.
  void unmark();

 private:
  [[nodiscard]] bool is_still_marked() const;

  File& file_;
  bool marked_ = false;
};

}  // namespace shardkeep::hdf5
