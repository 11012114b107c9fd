#include "base/folder.hpp"
#include "base/worker.hpp"
#include "comm/sharing.hpp"
#include "partitions/staging.hpp"

namespace shardkeep {
namespace {

/// Each write makes a file of a new name, so no cache of a network file system can be stale. The
/// files are not synced: nothing reads them after a crash.
class DiskStaging final : public PartitionStaging {
 public:
  DiskStaging(Comm& comm, const fs::path& folder)
      : folder_(fs::absolute(folder / "pending-partitions")) {
    comm.on_root("open the folder for partitions", [&] {
      make_folders(folder_);
      lock_.emplace(RunPaths(folder_), LockRequest(), Log());
      clear();
      lock_->announce();
    });
    require_shared(comm, folder_, lock_ ? &*lock_ : nullptr);
    // Ranks of an earlier job may still be on their way out.
    prefix_ = comm.broadcast(lock_ ? lock_->token().substr(0, 8) : std::string());
  }

  void put(Item item, std::span<const Extent> extents) override {
    try {
      File file = File::open_to_write(path_of(item));
      for (const auto& [offset, bytes] : extents) file.write(offset, bytes);
      file.close();
    } catch (...) {
      drop(item);
      throw;
    }
  }

  void get(Item item, std::int64_t offset, std::span<std::byte> out) override {
    try {
      File::open_to_read(path_of(item)).read(offset, out);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::absent && error.kind() != ErrorKind::damaged) throw;
      fail_at(path_of(item), ErrorKind::io,
              "the partition was written, and its file is gone or cut short");
    }
  }

  void drop(Item item) noexcept override {
    // Freeing a large file takes long, and happens at its last close. That is left to a thread.
    constexpr std::size_t max_open_files = 16;
    std::optional<File> file;
    FirstError().attempt([&] { file = File::open_to_read(path_of(item)); });
    std::error_code ignored;
    fs::remove(path_of(item), ignored);
    FirstError().attempt([&] {
      const std::scoped_lock lock(mutex_);
      if (!file || removed_.size() == max_open_files) return;
      removed_.push_back(std::move(*file));
      closer_.give([this] {
        std::vector<File> files;
        const std::scoped_lock taking(mutex_);
        files.swap(removed_);
      });
    });
  }

  [[nodiscard]] bool keeps_saved() const override { return false; }

  void close() override {
    if (lock_) clear();
    lock_.reset();
  }

 private:
  [[nodiscard]] fs::path path_of(Item item) const {
    return folder_ / fmt::format("{}.{}.{}.partition", prefix_, item.part_id, item.generation);
  }

  void clear() const {
    for (const auto& name : names_in(folder_)) {
      if (name.ends_with(".partition")) remove_path(folder_ / name);
    }
  }

  fs::path folder_;
  std::string prefix_;
  std::optional<WriterLock> lock_;
  std::mutex mutex_;  // Guards `removed_`.
  std::vector<File> removed_;
  Worker closer_;
};

}  // namespace

std::unique_ptr<PartitionStaging> disk_staging(Comm& comm, const fs::path& folder) {
  return std::make_unique<DiskStaging>(comm, folder);
}

}  // namespace shardkeep
