/// @file
/// Options. They are plain structs, meant for designated initialisers.
/// Unless it says otherwise, an option must be the same on all ranks.
#pragma once

#include <csignal>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <shardkeep/error.hpp>
#include <shardkeep/json.hpp>
#include <shardkeep/names.hpp>
#include <shardkeep/results.hpp>

namespace shardkeep {

/// When `step` saves. Zero turns a rule off.
struct Every {
  std::int64_t steps = 0;  ///< At each multiple of this.
  double seconds = 0;      ///< Since the last save, by rank 0's clock.
  double minutes = 0;      ///< The same; it is added to `seconds`.
  /// When the epoch reaches a multiple of this, save and make the snapshot `epoch_N`.
  std::int64_t snapshot_epochs = 0;
  /// The whole job's mean time between failures. The time between saves is then the one that loses
  /// least, by Daly's formula and the measured cost of a save.
  double mtbf_seconds = 0;
};

enum class Goal { min, max };

/// The best versions by one metric. It may come with a save, be logged for the version's step, or
/// be attached by a reader. The versions after the last that has it wait for theirs.
struct Best {
  int count = 1;          ///< How many.
  std::string metric{};   ///< Only versions that have a finite value of it compete.
  Goal goal = Goal::min;  ///< Whether less or more is better.
};

/// Which versions survive a save: the current one, the newest that has not diverged, and those that
/// any rule keeps. With no rule set, all do. What all that are left depend on is verified first.
struct Keep {
  std::optional<int> last{};  ///< The last so many.
  /// The first version at or after each multiple of this step.
  std::optional<std::int64_t> every_steps{};
  std::optional<Best> best{};                    ///< The best by a metric.
  std::optional<double> younger_than_seconds{};  ///< Those of the last so many seconds.
};

/// What makes `step` save and say stop, beside `request_stop` and `shardkeep stop`.
struct Stop {
  /// Catch `signals` on every rank until the Checkpointer closes. One rank getting one is enough.
  bool on_signal = false;
  std::vector<int> signals{SIGUSR1, SIGTERM};  ///< For `on_signal`.
  /// Stop in time for the end of the job, if that is known. It goes by rank 0's clock and options.
  bool on_clock = true;
  /// When the job ends, in seconds since 1970; by default `SLURM_JOB_END_TIME`.
  std::optional<double> end_time_seconds{};
  /// What should be left of the job once the last save is committed.
  double margin_seconds = 30;
};

enum class LogLevel { debug, info, warning, error, off };

/// How a save writes its files, which are the same either way.
enum class Writer {
  collective,  ///< Collective I/O through parallel HDF5.
  direct,      ///< Each rank calls `pwrite`. It is for a site whose MPI-IO is slow or broken.
};

namespace detail {
/// The defaults that a site, a user or the environment may change. Each option starts from its
/// default, so what a program sets wins.
struct Defaults {
  Writer writer = Writer::collective;
  bool read_back_all = false;
  std::string local_dir{};
  double timeout_seconds = 1800;
  double lock_wait_seconds = 10;
  double lease_seconds = 30;
  LogLevel log_level = LogLevel::info;
  bool log_all_ranks = false;
};
/// It never throws. A wrong setting is an error of the next Checkpointer or Reader.
[[nodiscard]] Defaults defaults();
}  // namespace detail

/// Messages go to standard error.
struct Logging {
  /// `info` has a line for each version, and a summary at the end.
  LogLevel level = detail::defaults().log_level;
  /// Whether every rank logs, and not only rank 0.
  bool all_ranks = detail::defaults().log_all_ranks;
};

/// How bytes move.
struct Transfer {
  /// What a save or restore may use on each rank, beside the rank's own tensors.
  std::int64_t budget_bytes = std::int64_t{256} << 20;
  /// The unit of checksums and of ownership: a power of two.
  std::int64_t block_bytes = std::int64_t{1} << 20;
  /// Passed to MPI-IO, and in force when the files are created. They are added to the site's.
  std::map<std::string, std::string> hints{};
  /// When ranks have waited this long with no progress on any of them, one says so and ends the
  /// job.
  double timeout_seconds = detail::defaults().timeout_seconds;
  /// Read every byte of a save back before the commit, for storage that may lose a write and
  /// report success.
  bool read_back_all = detail::defaults().read_back_all;
  Writer writer = detail::defaults().writer;  ///< How a save writes its files.
};

/// Saves that run on the I/O thread. They need `MPI_THREAD_MULTIPLE`, and block without it.
struct Background {
  bool in_step = true;  ///< Whether `step` saves this way.
  /// The call returns at once, and the copy runs during the next forward and backward pass. The
  /// caller must then call `fence` before each optimizer step.
  bool overlap = false;
  /// The most staging memory that a rank takes. What does not fit is written before the call, or
  /// the fence, returns. With local saves their slots are the staging memory, and this does not
  /// count.
  std::int64_t staging_cap_bytes = std::numeric_limits<std::int64_t>::max();
};

/// Tensors that have not changed are not written again; their files are linked.
struct Incremental {
  bool enabled = false;  ///< Whether saves are incremental.
  /// Every so many saves, all is written afresh, so that one bad file cannot take every version.
  int full_every = 20;
};

/// Functions that each rank gives for itself, and that are called on that rank. A hook may call the
/// Checkpointer only to request a save or a stop; another call is `misuse`. What a hook throws
/// becomes the error of the operation on all ranks.
struct Hooks {
  std::function<void(std::int64_t step)> on_save_start{};  ///< Of a version or a local save.
  /// Of a version. For a background save it runs on the I/O thread.
  std::function<void(Version version, std::int64_t step)> on_commit{};
  /// Of a restore or a save. For a background save it runs on the I/O thread.
  std::function<void(const Error&)> on_failure{};
  std::function<void()> on_restore_start{};  ///< Before anything is read.
  /// With the result of a restore that has succeeded.
  std::function<void(const std::optional<Restored>&)> on_restore_end{};
  /// With the cost of a version or a local save. For a background save it runs on the I/O thread.
  std::function<void(const Saved&)> on_saved{};
};

/// How to reach an S3-compatible server. What is empty comes from the standard AWS variables and
/// files. These options may differ between ranks.
struct S3 {
  std::string endpoint{};  ///< Such as `https://s3.example.org`.
  std::string region{};    ///< Such as `eu-west-1`.
  /// A file of keys in AWS's format. With it, keys in the environment are not used.
  std::string credentials_file{};
  std::string profile{};  ///< With this too, keys in the environment are not used.
  /// If there are no other credentials, ask the machine's or the container's metadata service.
  bool instance_metadata = false;
  int connections = 4;          ///< Transfers at once, on each rank.
  int attempts = 4;             ///< Of one request.
  double timeout_seconds = 30;  ///< To connect, and for a transfer to stand still.
  /// With an endpoint, ask `BUCKET.HOST/KEY`, and not `HOST/BUCKET/KEY`.
  bool virtual_host = false;
};

/// Each commit, switch and snapshot is mirrored to a bucket, in the background.
struct SaveTo {
  std::string address{};  ///< `s3://BUCKET/PREFIX`. Empty means none.
  S3 s3{};                ///< How to reach it.
  /// How long `finish` and `close` wait for a mirror that makes no progress.
  double wait_seconds = 600;
  /// Of an upload. It is kept within S3's limits.
  std::int64_t part_bytes = std::int64_t{16} << 20;
};

/// A bucket that may have the run too. The later history wins.
struct LoadFrom {
  std::string address{};  ///< `s3://BUCKET/PREFIX`. Empty means none.
  S3 s3{};                ///< How to reach it.
};

/// Local saves go to each host's memory or disk and to a partner host, and not to the run folder.
/// `step` makes them, and `restore` takes the newest that is whole. They are a cache, and no
/// versions.
struct Local {
  /// Such as `/dev/shm`; it may differ by rank. Empty means none.
  std::string dir = detail::defaults().local_dir;
  std::int64_t every_steps = 0;  ///< At each multiple of this. With 0, they are only restored.
  int copies = 1;                ///< On other hosts, beside a rank's own.
};

/// The options of a `Checkpointer`.
struct Options {
  Every every{};  ///< When `step` saves.
  Keep keep{};    ///< Which versions stay.
  Stop stop{};    ///< What makes `step` say stop.
  /// Stored with each version, without its credentials. Only rank 0's is used.
  Json config{};
  /// Called on rank 0 at each save. The members of the objects that they return become attributes
  /// of the manifest and of the HDF5 files.
  std::vector<std::function<Json()>> metadata{};
  Hooks hooks{};  ///< Functions to call at saves and restores.
  /// Draw `plots/METRIC.png` after each save, on a thread of rank 0.
  bool plots = false;
  /// Allow a save into a run that has versions without a restore from it first.
  bool save_without_restore = false;
  /// The job may hold any subset of the run's components, as a server of some experts does. The
  /// others are carried from each version into the next, and new ones need not be stored yet.
  bool carry_components = false;
  Background background{};    ///< Saves on the I/O thread.
  Incremental incremental{};  ///< Saves that link what is unchanged.
  /// Refuse a save whose replicas have drifted apart, and do not store each rank's.
  bool always_check_replicas = false;
  /// How long to wait for a writer that is alive, and may be on its way out.
  double lock_wait_seconds = detail::defaults().lock_wait_seconds;
  Transfer transfer{};   ///< How bytes move.
  Logging log{};         ///< What is printed.
  SaveTo save_to{};      ///< A bucket to mirror to.
  LoadFrom load_from{};  ///< A bucket to resume from.
  /// How long this job may be silent, its host dead or cut off, before another may take the run.
  /// From 1 to 86,400. Only rank 0's is used.
  double lease_seconds = detail::defaults().lease_seconds;
  Local local{};  ///< Saves into the hosts' memory.
  /// For importers and adapters. Stored with each version; only rank 0's is used.
  Provenance provenance{};
};

/// The options of a `Reader`.
struct ReaderOptions {
  Transfer transfer{};  ///< How bytes move.
  Logging log{};        ///< What is printed.
  S3 s3{};              ///< For an `s3://` address.
};

/// Stored with a version.
struct Notes {
  /// How many epochs are complete once this step is done.
  std::optional<std::int64_t> epoch{};
  Json extra{};  ///< Anything else. Only rank 0's is used.
};

/// What a restore loads.
struct Load {
  /// If false, keys that only the state or only the checkpoint has are reported, not refused.
  bool strict = true;
  /// Components that are not loaded.
  std::vector<std::string> leave_out{};
  /// Patterns of `component/name` that are not loaded, such as `model/head.*`. An optimizer's state
  /// for a parameter is skipped with it. A run's own resume cannot skip.
  std::vector<std::string> skip{};
  /// Convert tensors between float16, bfloat16, float32 and float64 where the dtypes differ.
  bool cast = false;
  /// By component: from the names under which the state is saved to those in this checkpoint.
  std::map<std::string, Names> rename{};
  /// Where replicas differed at the save, and other ranks hold them now, all get the lowest rank's.
  bool lowest_rank = false;
};

/// The model is every module, and the scheduler every scheduler. A component of another type counts
/// as one if it is named `model` or `scheduler`.
enum class Scope { model, model_and_scheduler, everything };

/// Where a run that has never saved starts from.
struct WarmStart {
  /// Another run, version or snapshot, named as for `Reader`, or safetensors. Empty means none.
  std::string address{};
  Scope scope = Scope::model;  ///< How much is taken.
  Load load{};                 ///< What is left out, renamed or converted.
  S3 s3{};                     ///< For an `s3://` address.
};

/// The options of `Checkpointer::restore`.
struct Resume {
  /// Used only if this run has never saved.
  WarmStart init_from{};
  /// For the run's own version.
  Load load{};
};

}  // namespace shardkeep
