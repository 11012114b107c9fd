// A tier is one place for a run's saves: its folder, a bucket, or the hosts' slots. Every call here
// is collective, and a failure on one rank comes out on all.
#pragma once

#include <functional>
#include <memory>

#include <shardkeep/results.hpp>

#include "catalog/history.hpp"
#include "catalog/manifest.hpp"
#include "comm/comm.hpp"
#include "layout/save_plan.hpp"
#include "store/block_sink.hpp"

namespace shardkeep {

class Tier;

/// What a job owes the run folder at a save. A resume from a local save takes that over.
struct VersionDue {
  bool now = false;           ///< The save is to become a version,
  std::string snapshot{};     ///< and maybe this snapshot.
  double waited_seconds = 0;  ///< Or else, since the last version was started.

  static auto fields(auto& self) { return std::tie(self.now, self.snapshot, self.waited_seconds); }
};

/// A save as it was at the call, but for its blocks. All its tiers get the same one.
struct Captured {
  /// Rank 0's has the id, the notes and the values. It lists no tensor.
  Manifest manifest;
  VersionDue due{};
  std::shared_ptr<const SavePlan> plan{};
  bool carries_components = false;
  std::set<std::string> unchanged{};  ///< The lazy components that the current version holds.
  /// The stats that the run's writer cannot take yet, since it is busy with a version.
  std::string later_stats{};
  /// Above 1, it may refer to the tensors that have not changed, as `Incremental` says.
  int full_every = 1;
  /// Hashes all blocks. Rank 0 gets each tensor's digest.
  std::function<std::vector<std::uint64_t>(Comm&)> digests{};
  /// The caller's thread runs on, and HDF5 has no lock.
  bool hdf5_is_unguarded = false;
};

struct Committed {
  bool is_whole = true;            ///< A tier that is only a cache may give up without an error.
  Version version = 0;             ///< From the run folder.
  std::int64_t written_bytes = 0;  ///< On rank 0.
  /// From a tier that the save is staged in: the blocks that this rank gave it, where they now lie.
  std::vector<BlockSink::Block> blocks{};
};

/// One save on its way into one tier. Dropping it without a commit discards the save.
class Transaction : public BlockSink {
 public:
  /// It follows `finish`, and makes the save one that `Tier::list` gives.
  virtual Committed commit(const SaveCost& so_far) = 0;
};

/// A save that a restore may try.
struct Candidate {
  Version version = 0;     ///< For a local save, the current one.
  std::string selector{};  ///< The version's number, a snapshot's name, or a local save's id.
  Tier* tier = nullptr;
  bool check = false;  ///< `open` is to read all copies of its blocks, and leave out damaged ones.
};

/// The save that a search has ended at.
struct Found {
  Candidate candidate;
  std::shared_ptr<BlockSource> source{};
  std::vector<PassedOver> passed_over{};  ///< The damaged versions that were tried before it.
};

class Tier {
 public:
  Tier() = default;
  Tier(const Tier&) = delete;
  Tier& operator=(const Tier&) = delete;
  virtual ~Tier() = default;

  /// What it has that the run may go on from. Only rank 0 is given the `history`.
  [[nodiscard]] virtual std::vector<Candidate> list(Comm& comm, const History& history) = 0;
  /// Throws `damaged` to have the next candidate tried. Null if the run has never saved.
  [[nodiscard]] virtual std::shared_ptr<BlockSource> open(Comm& comm, const Candidate& save) = 0;
  /// The job has restored from this tier, and goes on.
  virtual void resume_from(Comm& /*comm*/, const Found& /*found*/) {}

  /// `save` and `comm` outlive the result. A tier that is only read is never asked.
  [[nodiscard]] virtual std::unique_ptr<Transaction> begin(Comm& /*comm*/,
                                                           const Captured& /*save*/) {
    fail(ErrorKind::misuse, "this tier takes no saves");
  }
};

}  // namespace shardkeep
