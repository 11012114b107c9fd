#pragma once

#include "store/folder/file_sink.hpp"
#include "store/folder/folder_tier.hpp"
#include "store/folder/references.hpp"

namespace shardkeep {

/// The folder of the run that a job has locked. A commit here makes a version.
class RunFolder final : public FolderTier {
 public:
  /// `writer` is null but on rank 0. `copy`, if there is one, has the versions that the folder
  /// lacks after it has caught up with that.
  RunFolder(RunWriter* writer, FolderTier* copy, FileSystemProfile profile, Transfer transfer,
            const Log& log);

  [[nodiscard]] std::unique_ptr<Transaction> begin(Comm& comm, const Captured& save) override;
  void resume_from(Comm& comm, const Found& found) override;
  [[nodiscard]] Catalog catalog() const override;
  [[nodiscard]] std::optional<Located> find(const std::string& selector) const override;

  /// Collective. Null if the run has never saved.
  [[nodiscard]] std::shared_ptr<BlockSource> current_version(Comm& comm);
  /// Collective. `busy` if another writer has taken the run.
  void require_ours(Comm& comm, std::string_view phase) const;
  /// After a failure. Each file is then read again before it is linked.
  void distrust_files() { unchanged_.distrust_files(); }

  [[nodiscard]] RunWriter* writer() const { return writer_; }
  [[nodiscard]] const FileSystemProfile& profile() const { return sink_memory_.profile; }

 private:
  class NewVersion;

  RunWriter* writer_;
  FolderTier* copy_;
  Transfer transfer_;
  Log log_;
  UnchangedTensors unchanged_;
  SinkMemory sink_memory_;
  std::weak_ptr<const SavePlan> remembered_plan_;  // That of `sink_memory_`.
  bool told_of_sharing_ = false;
};

}  // namespace shardkeep
