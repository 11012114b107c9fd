// The config and the tokenizer that go with a model's weights. See docs/format.md.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "catalog/catalog.hpp"
#include "catalog/lock/lock.hpp"

namespace shardkeep {

inline constexpr const char* model_config = "config.json";
inline constexpr const char* adapter_config = "adapter_config.json";

using FolderFiles = std::map<std::string, std::string>;  ///< Their bytes, by name.
using ModelFiles = std::map<std::string, FolderFiles>;   ///< By component.

/// Whether it has the config of a model or of an adapter.
[[nodiscard]] bool is_model_folder(const fs::path& folder);
/// The configs, the tokenizer, and the code that those name. None unless it is a model's folder.
[[nodiscard]] FolderFiles read_model_folder(const fs::path& folder);
/// Those that a version holds, checked.
[[nodiscard]] ModelFiles read_model_files(const Located& version);

/// The files that a writer's versions are to hold. Any thread may call it.
class KeptModelFiles {
 public:
  KeptModelFiles(const WriterLock& lock, RunPaths paths, Log log)
      : lock_(lock), paths_(std::move(paths)), log_(std::move(log)) {}

  /// The program has named the folder, which may be none. No restore changes the files then.
  void fix(const fs::path& folder);
  /// From now on, `note_save` keeps a copy in the run folder, since a slot has none.
  void expect_local_saves() { has_local_saves_ = true; }

  // What was loaded decides. If its files are damaged, a warning says so, and there are none.
  void take_folder(const fs::path& folder);
  void take_version(const Located& version);
  void take_local_save();

  /// Before each save. `origins` has the folder that each component's live model was loaded from,
  /// which counts if the component has no files yet.
  void note_save(const std::map<std::string, std::string>& origins);

  /// Links the files into a new version's folder, from the `current` one's. If that has no sound
  /// copy, it returns what is to be written, and otherwise null.
  [[nodiscard]] std::shared_ptr<const ModelFiles> link(const fs::path& current,
                                                       const fs::path& folder, Manifest& manifest);
  /// What `link` returned is now this file.
  void note_written(const std::shared_ptr<const ModelFiles>& files, const std::string& name,
                    const DataFile& file);

 private:
  using Stored = std::pair<std::string, DataFile>;

  void take(const std::function<ModelFiles()>& read, std::optional<Stored> stored = {});
  void replace(ModelFiles files);

  const WriterLock& lock_;
  RunPaths paths_;
  Log log_;
  bool has_local_saves_ = false;

  std::mutex mutex_;  // Guards the rest.
  std::shared_ptr<const ModelFiles> files_ = std::make_shared<ModelFiles>();
  std::optional<Stored> stored_;  // A version's file that has just these.
  std::set<std::string> asked_;   // Components whose origin has been looked at.
  bool is_fixed_ = false;
  bool has_local_copy_ = false;
};

}  // namespace shardkeep
