// One run's slots on one host, in DIR/shardkeep-UID/PLACE-RUN. PLACE is a hash of the run's path
// and RUN is its id, so neither a copy of a run nor a new one of the same name meets it.
#pragma once

#include <functional>
#include <memory>

#include "store/local/slot.hpp"

namespace shardkeep {

class SlotFolder {
 public:
  /// The folder of a run, whose path must be canonical. Nothing is created.
  SlotFolder(const fs::path& dir, const std::string& run, const std::string& run_id);
  /// This user's folders in `dir`.
  [[nodiscard]] static std::vector<SlotFolder> all_in(const fs::path& dir);

  /// Creates it unless it is there, and marks it as in use for as long as this lives. Of `dir` only
  /// the last part is created, since a missing parent is a disk that is not mounted, or a typo.
  void use();
  /// Frees those of runs that had this path before, and are not in use.
  void free_predecessors() const;
  /// Whether it is of a run that has or had this canonical path.
  [[nodiscard]] bool is_of(const std::string& run) const;
  [[nodiscard]] bool has_run_id(const std::string& run_id) const;
  [[nodiscard]] bool is_in_use() const;
  /// Removes it with all its slots.
  void free();

  [[nodiscard]] const fs::path& path() const { return path_; }
  /// The same for ranks that see this very folder, and for no others. It needs `use`.
  [[nodiscard]] std::uint64_t identity() const;
  /// Empty if that is not known.
  [[nodiscard]] std::string run() const;

  /// `job` keeps one job from ever writing into the slots of another.
  [[nodiscard]] fs::path slot(const std::string& job, int rank, int turn) const;
  [[nodiscard]] std::vector<fs::path> slots() const;
  /// Those that are sealed. For each that cannot be read, a line is added to `problems`.
  [[nodiscard]] std::vector<SealedSlot> sealed(std::vector<std::string>& problems) const;
  /// Removes the slots of other jobs, but for those of the save `kept`.
  void remove_others(const std::string& job, const std::string& kept) const;

 private:
  explicit SlotFolder(fs::path path) : path_(std::move(path)) {}
  [[nodiscard]] fs::path tag() const { return path_ / "run"; }
  [[nodiscard]] std::string tag_text() const;

  fs::path path_;
  std::string run_;
  std::shared_ptr<void> lock_;
};

}  // namespace shardkeep
