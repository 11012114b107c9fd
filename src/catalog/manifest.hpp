#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "catalog/stats_seal.hpp"
#include "catalog/version_set.hpp"
#include "layout/non_finite.hpp"
#include "layout/region.hpp"

namespace shardkeep {

inline constexpr std::int64_t max_manifest_bytes = std::int64_t{512} << 20;
inline constexpr std::int64_t max_tensors = 1'000'000;
inline constexpr std::int64_t min_block_bytes = 64;
inline constexpr std::int64_t max_block_bytes = std::int64_t{64} << 20;

/// Values under this prefix say how to rebuild an object. No restore is obliged to take them, and
/// they are stored apart from the others, where a reader that does not know them ignores them.
inline constexpr std::string_view hint_prefix = ".hints/";
/// Starts the name of the hint with the ranks that had a value, if not all did.
inline constexpr const char* ranks_prefix = ".hints/ranks/";
/// These two start the names of a tensor's attributes, and of how many of its rows each rank had.
inline constexpr const char* attributes_prefix = ".hints/attributes/";
inline constexpr const char* dealt_prefix = ".hints/dealt/";

/// Null if the version has no such value or hint.
[[nodiscard]] const Json* value_in(const VersionInfo& version, const std::string& component,
                                   const std::string& name);
/// An object, which may be empty.
[[nodiscard]] Json attributes_of(const VersionInfo& version, const TensorKey& key);

struct DataFile {
  std::int64_t bytes = 0;
  std::string version_id;       ///< Of the version that made it.
  std::vector<Range> metadata;  ///< Where HDF5's own structures lie.
  std::uint64_t metadata_checksum = 0;

  /// Of a manifest that was read: the name under which later versions link the file.
  std::string linked_name{};
  /// Where a model's config and tokenizer lie in it, by component and name. Such a file has no
  /// tensors, and all of it counts as metadata.
  std::map<std::string, std::map<std::string, Range>> model_files{};

  /// The same under every name that the file has, in any version or snapshot.
  [[nodiscard]] std::string identity() const;

  static auto fields(auto& self) {
    return std::tie(self.bytes, self.version_id, self.metadata, self.metadata_checksum,
                    self.linked_name, self.model_files);
  }
};

/// A tensor may have diverged if it holds more than is usual for it.
struct NonFiniteValues {
  NonFinite held = 0;
  NonFinite usual = 0;  ///< Those of them that it has had since it was first saved.
  NonFinite fresh = 0;  ///< Those of the others that the version before lacked.
};

/// All that is known about a version.
struct Manifest : VersionInfo {
  std::int64_t sequence = 0;  ///< The history's, once this version is committed.
  VersionSet abandoned;       ///< As of this version.
  std::string snapshot;       ///< The name of a snapshot that is due, if one is.
  int increments = 0;         ///< How many versions have passed since all was written afresh.
  std::map<std::string, DataFile> files;
  /// For each tensor, where the checksums of its blocks start in its file.
  std::vector<std::int64_t> checksum_offsets;
  /// Of the lines that led up to it at its commit. An older manifest lacks this and the next.
  std::optional<StatsSeal> stats;
  std::optional<std::map<TensorKey, NonFiniteValues>> non_finite;  ///< Without finite tensors.

  /// What the other ranks get, which leaves out its place in the history.
  static auto fields(auto& self) {
    return std::tie(self.version, self.id, self.run_id, self.parent, self.step, self.epoch,
                    self.time_seconds, self.ranks, self.block_bytes, self.config, self.metrics,
                    self.extra, self.attributes, self.values, self.tensors, self.job_id,
                    self.restart_count, self.cost, self.provenance, self.increments, self.files,
                    self.checksum_offsets);
  }
};

/// Puts the tensors into the order of their keys.
void sort_tensors(Manifest& manifest);

/// What it takes to verify some of a version's files.
[[nodiscard]] Manifest only_files(const Manifest& manifest, const std::set<std::string>& files);

/// A manifest that `parse_manifest` would refuse for its size is `misuse`.
[[nodiscard]] std::string manifest_text(const Manifest& manifest);
/// Validates every field, so that the result can be used without further checks.
[[nodiscard]] Manifest parse_manifest(std::string_view text);

/// The text of the manifest in a version's folder. If there is none, the version is `damaged`.
[[nodiscard]] std::string read_manifest_text(const fs::path& folder,
                                             const StoragePtr& storage = file_system());
[[nodiscard]] Manifest read_manifest(const fs::path& folder,
                                     const StoragePtr& storage = file_system());
/// Nothing if the version is damaged. Other failures may pass, and are not taken for damage.
[[nodiscard]] std::optional<Manifest> sound_manifest(const fs::path& folder,
                                                     const StoragePtr& storage = file_system());

/// The text of `config.json`.
[[nodiscard]] std::string config_text(const Json& config);

}  // namespace shardkeep
