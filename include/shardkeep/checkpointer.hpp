#pragma once

#include <mpi.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <shardkeep/options.hpp>
#include <shardkeep/state.hpp>

namespace shardkeep {

class Job;
struct Save;

/// A save that runs in the background. It may be dropped, and may outlive its Checkpointer.
class Pending {
 public:
  /// Collective. Waits for the save, and returns if its version is committed. Otherwise it
  /// throws the save's error. An error after the commit, as from a hook, comes out of the
  /// Checkpointer's next call.
  Saved wait() const;  // NOLINT(modernize-use-nodiscard)

 private:
  friend class Checkpointer;
  explicit Pending(std::shared_ptr<Save> save) : save_(std::move(save)) {}

  std::shared_ptr<Save> save_;
};

/// The one writer of a run folder. Use it from one thread at a time.
///
/// All ranks make the collective calls in the same order, and get the same result or the same
/// `Error`. After an error the last committed version is whole and the Checkpointer can be used.
/// `metrics` is a JSON object; only rank 0's is used. A forked child can only close or destroy its
/// copy, which leaves the run alone.
class Checkpointer {
 public:
  /// Collective. Creates the folder if need be, takes its lock, and clears what a crash left.
  /// `comm` is duplicated. MPI must be initialised, and is never finalised here.
  Checkpointer(MPI_Comm comm, const std::filesystem::path& run, Options options = {});
  Checkpointer(Checkpointer&&) noexcept;
  Checkpointer& operator=(Checkpointer&&) noexcept;
  /// Waits for work in progress and releases the run; prefer `close`. If a save has failed and no
  /// call has thrown its error, the process exits with 1 in place of 0.
  ~Checkpointer();

  /// Collective. Loads the run's current version into `state`, in place; if the run has never
  /// saved, `resume.init_from`; and if there is none, nothing, and the result is empty. Names,
  /// dtypes and shapes are checked before a tensor is touched. If the version is damaged, the
  /// newest whole one is loaded and becomes current. A whole local save that descends from the
  /// current version comes before all of these.
  std::optional<Restored> restore(const State& state, const Resume& resume = {});

  /// Collective. Call it after each training step. It logs the metrics, and if a save is due starts
  /// one as `save_async` does. Unless it saves, it does not wait for any rank's current step.
  Stepped step(const State& state, std::int64_t step, const Json& metrics = {},
               const Notes& notes = {});

  /// Collective. Returns when the version is durable and current.
  Saved save(const State& state, std::int64_t step, const Json& metrics = {},
             const Notes& notes = {});

  /// Collective. Returns once the state is captured, and saves it on the I/O thread. One save is in
  /// flight at a time, so it first waits for the one before. An error comes out of the result, or
  /// else of a later `step` or other collective call, the same one on all ranks.
  Pending save_async(const State& state, std::int64_t step, const Json& metrics = {},
                     const Notes& notes = {});

  /// Local. With `Background::overlap`, waits until the tensors may change; otherwise does nothing.
  void fence();

  /// Collective. Waits for the save in flight, and reports its error. Returns the last version that
  /// this Checkpointer committed, if any.
  std::optional<Version> wait();

  /// Collective. Saves the last step given to `step` if it is unsaved, and waits for all work.
  void finish(const State& state);

  /// Collective. Keeps the current version under a name that is new and is not a number.
  void snapshot(const std::string& name);

  /// Collective. Makes a version current and abandons those above it. Nothing is deleted until the
  /// next save, and no tensor changes until `restore`.
  void switch_to(Version version);
  /// Collective. The same for `step=900`, or for a snapshot, even one whose version has been
  /// pruned.
  void switch_to(const std::string& selector);

  /// Collective. The metadata and config of the save that `restore` would take: a local save, or
  /// else the current version. For a version it is one read and a broadcast.
  [[nodiscard]] std::optional<VersionInfo> info();

  /// Collective, and makes no request. How far `Options::save_to` is behind.
  [[nodiscard]] Mirrored mirrored();

  /// Collective. Waits for all work and releases the run.
  void close();

  /// Local, and reads no file. A background save counts once it has been waited for, and a
  /// local save never, so call `restore` whatever this says.
  [[nodiscard]] bool has_checkpoint() const;

  /// Local. Adds an object to the stats of the next version. Rank 0's calls count.
  void log(std::int64_t step, const Json& stats);

  /// Local, from any thread of any one rank. All ranks act on it at the same later `step`.
  void request_save();
  /// Local. The same, and that `step` then says stop.
  void request_stop();

 protected:
  friend class PeriodicSaver;
  [[nodiscard]] Job& job() const;

  std::unique_ptr<Job> job_;
};

}  // namespace shardkeep
