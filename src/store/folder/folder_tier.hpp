#pragma once

#include "store/folder/folder_source.hpp"
#include "store/tier.hpp"

namespace shardkeep {

/// A run that is read where it lies.
class FolderTier : public Tier {
 public:
  /// `writer` is the run's, if this process has one.
  explicit FolderTier(RunPaths paths, RunWriter* writer = nullptr)
      : paths_(std::move(paths)), writer_(writer) {}

  [[nodiscard]] const RunPaths& paths() const { return paths_; }

  [[nodiscard]] Catalog catalog() const override {
    return is_caught_up() ? writer_->catalog() : Catalog(paths_);
  }
  [[nodiscard]] fs::path folder_of(Version version) const override {
    return paths_.version(version);
  }
  [[nodiscard]] std::optional<Located> find(const std::string& selector) const override {
    if (is_caught_up() && writer_->catalog().has_saved())
      return writer_->catalog().locate(selector);
    return locate(paths_, selector);
  }
  [[nodiscard]] std::shared_ptr<BlockSource> open(Located version) const override {
    version.storage = paths_.storage();
    return std::make_shared<FolderSource>(std::move(version));
  }

  void fetch(const Located& /*version*/, RunWriter& /*writer*/) const override {}
  void resume_from(const Restored& restored, const std::string& selector, bool /*needs_files*/,
                   RunWriter& writer) const override {
    if (!restored.passed_over.empty()) writer.switch_to(selector, restored.passed_over);
  }

 private:
  /// The writer's history is then another copy's, and the folder does not have it yet.
  [[nodiscard]] bool is_caught_up() const { return writer_ != nullptr && writer_->is_caught_up(); }

  RunPaths paths_;
  RunWriter* writer_;
};

}  // namespace shardkeep
