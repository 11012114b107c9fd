// Builds and parses every name in a run folder and in its HDF5 files.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <shardkeep/version.hpp>

#include "base/storage.hpp"

namespace shardkeep {

inline constexpr Version max_version = 999'999'999'999'999;
inline constexpr std::string_view manifest_name = "manifest.json";
inline constexpr std::string_view stats_name = "stats.jsonl";
inline constexpr std::string_view checksums_dataset = ".shardkeep/checksums";

/// What a folder under `versions` is, by the end of its name.
enum class Stage { whole, partial, trash, leftovers };

struct VersionFolder {
  Version version = 0;
  Stage stage = Stage::whole;
};

/// Nothing if the name is not one of ours.
[[nodiscard]] std::optional<VersionFolder> version_folder_named(const std::string& name);

class RunPaths {
 public:
  explicit RunPaths(fs::path root, StoragePtr storage = file_system())
      : root_(std::move(root)), storage_(std::move(storage)) {}

  [[nodiscard]] const StoragePtr& storage() const { return storage_; }

  [[nodiscard]] const fs::path& root() const { return root_; }
  [[nodiscard]] fs::path history() const { return root_ / "history.json"; }
  [[nodiscard]] fs::path latest() const { return root_ / "latest"; }
  [[nodiscard]] fs::path config() const { return root_ / "config.json"; }
  [[nodiscard]] fs::path stats() const { return root_ / stats_name; }
  [[nodiscard]] fs::path abandoned_stats() const { return root_ / "stats.abandoned.jsonl"; }
  [[nodiscard]] fs::path local_lineage() const { return root_ / "local.json"; }
  [[nodiscard]] fs::path plots() const { return root_ / "plots"; }
  [[nodiscard]] fs::path marks() const { return root_ / "marks"; }
  [[nodiscard]] fs::path pruning() const { return root_ / ".pruning"; }
  [[nodiscard]] fs::path partial_snapshot() const { return snapshots() / ".partial"; }
  [[nodiscard]] fs::path lock() const { return root_ / "writer.lock"; }
  [[nodiscard]] fs::path writer() const { return root_ / "writer.json"; }
  [[nodiscard]] fs::path lease(const std::string& token) const {
    return root_ / ("writer." + token + ".lease");
  }
  [[nodiscard]] fs::path heartbeat(const std::string& token) const {
    return lease(token) / "heartbeat";
  }
  [[nodiscard]] fs::path shared_lock_mark(const std::string& token) const {
    return lease(token) / "lock-is-shared";
  }
  [[nodiscard]] fs::path save_request() const { return root_ / "save.request"; }
  [[nodiscard]] fs::path stop_request() const { return root_ / "stop.request"; }
  [[nodiscard]] fs::path versions() const { return root_ / "versions"; }
  [[nodiscard]] fs::path version(Version number, Stage stage = Stage::whole) const;
  [[nodiscard]] fs::path snapshots() const { return root_ / "snapshots"; }
  [[nodiscard]] fs::path snapshot(std::string_view name) const;

  /// The folders under `versions` that have one of our names, in rising order.
  [[nodiscard]] std::vector<VersionFolder> version_folders() const;
  [[nodiscard]] std::vector<std::string> snapshot_names() const;
  /// Of the writers that have a lease here.
  [[nodiscard]] std::vector<std::string> lease_tokens() const;

 private:
  fs::path root_;
  StoragePtr storage_;
};

/// Text as one harmless file name, with `%XX` for what a file system or MPI-IO would misread.
[[nodiscard]] std::string escape_file_name(std::string_view text);
[[nodiscard]] std::string unescape(std::string_view name);

[[nodiscard]] std::string data_file_name(std::string_view component);
/// The name under which later versions link a file. It holds the id of the version that made it.
[[nodiscard]] std::string linked_file_name(std::string_view file, std::string_view version_id);
/// Whether a manifest may name this as a file beside it.
[[nodiscard]] bool is_data_file_name(std::string_view name);

/// The HDF5 path of each tensor of one component. A `/` in a name makes a group where it can.
[[nodiscard]] std::vector<std::string> dataset_paths(const std::vector<TensorKey>& keys);

}  // namespace shardkeep
