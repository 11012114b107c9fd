#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <shardkeep/options.hpp>
#include <shardkeep/version.hpp>

namespace shardkeep {

/// A run, and which of its versions is meant.
struct Address {
  std::filesystem::path run{};
  /// `42`, `step=900` or a snapshot's name. Empty means the current version.
  std::string selector{};

  /// Splits `RUN@SELECTOR`. Text that names an existing folder is never split.
  [[nodiscard]] static Address parse(const std::string& text);
};

/// A version or a snapshot, as `Run::list` sees it.
struct Listing {
  Version version = 0;
  std::string snapshot{};  ///< Its name, if it is one.
  bool current = false;
  bool abandoned = false;
  std::string problem{};  ///< Why it cannot be used. The fields below may then be empty.
  std::int64_t step = 0;
  std::optional<std::int64_t> epoch{};
  double time_seconds = 0;
  int ranks = 0;
  std::int64_t bytes = 0;
  Json metrics{};  ///< With the scores that were logged for its step, or attached by readers.
  bool pinned = false;
  /// The metrics that are not finite, and the tensors that have turned so. Empty for a good
  /// version.
  std::vector<std::string> diverged{};
};

/// Another version or snapshot that has some of the very same files, as hard links.
struct Sharer {
  Version version = 0;     ///< 0 for a snapshot.
  std::string snapshot{};  ///< Its name, if it is one.
  std::int64_t bytes = 0;  ///< Of the files that both have.
};

/// What `plot` draws.
struct Plot {
  std::vector<std::string> metrics{};  ///< By default, all that are numbers.
  /// From 0 to below 1: the weight of the past in a moving average, which is drawn over the values.
  double smoothing = 0;
  /// A folder for one PNG a metric, or a file ending in `.png` for one picture of all.
  std::filesystem::path destination = "plots";
};

/// How one tensor or value differs between two versions.
struct Difference {
  enum class Kind { only_in_first, only_in_second, dtype, shape, contents };

  std::string key{};
  Kind kind = Kind::contents;
  std::string detail{};
};

/// The indices `start`, `start + step` and so on, along one axis.
struct Slice {
  std::int64_t start = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
};

class BlockSource;

/// One version, of which any bytes can be read. It needs no MPI, and any thread may use it.
class Contents {
 public:
  [[nodiscard]] const VersionInfo& info() const;
  /// Fills `out` with a tensor's row-major bytes from `offset_bytes` on, and checks them.
  void read(const TensorKey& key, std::int64_t offset_bytes, std::span<std::byte> out) const;
  /// The same for the elements that a slice of each axis picks, in row-major order. Only the blocks
  /// that have some of them are read, each once.
  void read_slices(const TensorKey& key, std::span<const Slice> slices,
                   std::span<std::byte> out) const;
  /// The config and the tokenizer that the run keeps for a component: each file's bytes, by name.
  [[nodiscard]] std::map<std::string, std::string> model_files(const std::string& component) const;

 private:
  friend class Run;
  explicit Contents(std::shared_ptr<BlockSource> source);

  class Impl;
  std::shared_ptr<Impl> impl_;
};

/// Administers a run folder. It needs no MPI, and nothing here is collective. `switch_to`,
/// `snapshot`, `pull` and `prune` change the run, and are `busy` while a job is writing it.
class Run {
 public:
  /// The calls that only read also take `s3://BUCKET/PREFIX`.
  explicit Run(std::filesystem::path folder, Logging log = {}, S3 s3 = {});

  /// The versions in rising order, then the snapshots. Empty if the run has never saved.
  [[nodiscard]] std::vector<Listing> list() const;

  /// One version's metadata. `selector` is as in `Address`.
  [[nodiscard]] VersionInfo info(const std::string& selector = {}) const;

  /// The versions and snapshots that share files with one version. A bucket has copies, so none.
  [[nodiscard]] std::vector<Sharer> sharers(const std::string& selector = {}) const;

  /// Its files are opened now, so it can be read even if the version is pruned later.
  [[nodiscard]] Contents open(const std::string& selector = {}) const;

  /// Checks every stored byte of one version, the stats that lead up to it, and the history.
  [[nodiscard]] Verification verify(const std::string& selector = {},
                                    const Progress& progress = {}) const;

  /// Compares one version with another, by their stored bytes. Empty if they hold the same.
  [[nodiscard]] std::vector<Difference> diff(const std::string& selector, const Address& other,
                                             const Progress& progress = {}) const;

  /// The lines of stats that lead up to a version. Each has `version`, `step` and `metrics`, and
  /// may have `epoch` and `resumed`.
  [[nodiscard]] std::vector<Json> stats(const std::string& selector = {}) const;

  /// The versions that `prune` would remove.
  [[nodiscard]] std::vector<Version> prunable(const Keep& keep) const;

  /// Uploads the current version and the history, and then the snapshots and, with `all`, the other
  /// versions. It deletes nothing, and a job may be writing the run. Returns the current version.
  Version push(const std::string& address, bool all = true, const Progress& progress = {}) const;

  /// Asks the job that is writing the run to save. Returns whether it has taken the request within
  /// `wait`. If not, the request stands, for that job alone. With no job there, it is an `io` error
  /// that names the last one.
  bool request_save(std::chrono::duration<double> wait = {}) const;
  /// The same, to save and stop for good.
  bool request_stop(std::chrono::duration<double> wait = {}) const;

  /// Makes a version current and abandons those above it.
  Version switch_to(const std::string& selector);
  /// Keeps a version under a name that is new and is not a number.
  Version snapshot(const std::string& name, const std::string& selector = {});
  /// The reverse of `push`. A folder that has come further than the bucket keeps its history.
  Version pull(const std::string& address, bool all = false, const Progress& progress = {});
  /// Removes the versions that no rule keeps, and returns them.
  std::vector<Version> prune(const Keep& keep);

 private:
  std::filesystem::path folder_;
  Logging log_;
  S3 s3_;
};

/// Needs no MPI. Draws the metrics of up to eight runs together, with their versions and restarts
/// marked, and returns the pictures' paths.
std::vector<std::filesystem::path> plot(const std::vector<Address>& runs, const Plot& options = {},
                                        const S3& s3 = {});

}  // namespace shardkeep
