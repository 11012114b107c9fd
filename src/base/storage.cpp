#include "base/storage.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <mutex>

#include "base/client_cache.hpp"
#include "base/file_system.hpp"
#include "base/folder.hpp"

namespace shardkeep {
namespace {

/// What the page cache lacks of a large file is fetched past it, where that is known to be faster.
class FileBlob final : public Blob {
 public:
  explicit FileBlob(const fs::path& path) : file_(File::open_to_read(path)) {}
  ~FileBlob() override {
    if (mapping_ != MAP_FAILED) ::munmap(mapping_, mapped_bytes_);
    if (direct_io_ >= 0) ::close(direct_io_);
  }

  [[nodiscard]] std::int64_t size() override { return file_.size(); }
  void read(std::int64_t offset, std::span<std::byte> out) override { file_.read(offset, out); }
  std::span<const std::byte> read_to_check(std::int64_t offset, std::span<std::byte> out) override {
    return file_.read_to_check(offset, out);
  }
  [[nodiscard]] Traits traits() const override { return {4 << 20, 8, 2}; }
  void distrust_cached() override {
    std::call_once(distrusted_, [&] {
      if (profile_of(file_.descriptor()).is_shared()) file_.distrust_cached();
    });
  }

  [[nodiscard]] bool is_cached(std::int64_t offset) override {
    // The mapping is only asked about and never touched, since an I/O error would be a SIGBUS.
    std::call_once(mapped_, [&] {
      constexpr std::int64_t large_bytes = 4 << 20;
      mapped_bytes_ = file_.size();
      if (mapped_bytes_ < large_bytes) return;
      mapping_ = ::mmap(nullptr, mapped_bytes_, PROT_NONE, MAP_SHARED, file_.descriptor(), 0);
    });
    if (mapping_ == MAP_FAILED || offset >= mapped_bytes_) return true;
    unsigned char page = 0;
    char* start = static_cast<char*>(mapping_) + (offset - offset % ::getpagesize());
    return ::mincore(start, 1, &page) != 0 || (page & 1) != 0;
  }

  [[nodiscard]] std::span<const std::byte> fetch(std::int64_t offset, std::int64_t bytes,
                                                 Buffer& memory) override {
    std::call_once(reopened_, [&] {
      if (!profile_of(file_.descriptor()).direct_reads) return;
      direct_io_ = ::open(fmt::format("/proc/self/fd/{}", file_.descriptor()).c_str(),
                          O_RDONLY | O_DIRECT | O_CLOEXEC);
    });
    const auto lead = offset % direct_alignment;
    const auto pages = memory.get(round_up(lead + bytes, direct_alignment));
    if (direct_io_ < 0 ||
        ::pread(direct_io_, pages.data(), pages.size(), offset - lead) < lead + bytes) {
      file_.read(offset, pages.subspan(lead, bytes));
    }
    return pages.subspan(lead, bytes);
  }

 private:
  File file_;
  std::once_flag mapped_;
  void* mapping_ = MAP_FAILED;
  std::int64_t mapped_bytes_ = 0;
  std::once_flag distrusted_;
  std::once_flag reopened_;
  int direct_io_ = -1;
};

class FileSystem final : public Storage {
 public:
  [[nodiscard]] bool is_remote() const override { return false; }
  [[nodiscard]] std::optional<std::string> read(const fs::path& path,
                                                std::int64_t limit_bytes) const override {
    return read_file(path, limit_bytes);
  }
  [[nodiscard]] std::vector<std::string> list(const fs::path& folder) const override {
    return names_in(folder);
  }
  [[nodiscard]] bool has_file(const fs::path& path) const override { return exists_now(path); }
  [[nodiscard]] bool has_folder(const fs::path& folder) const override {
    return exists_now(folder);
  }
  [[nodiscard]] std::unique_ptr<Blob> open(const fs::path& path) const override {
    return std::make_unique<FileBlob>(path);
  }
};

}  // namespace

StoragePtr file_system() {
  static const auto* const storage =
      new StoragePtr(std::make_shared<FileSystem>());  // For static writers too.
  return *storage;
}

}  // namespace shardkeep
