#include "base/storage.hpp"

namespace shardkeep {
namespace {

class FileBlob final : public Blob {
 public:
  explicit FileBlob(const fs::path& path) : file_(File::open_to_read(path)) {}
  [[nodiscard]] std::int64_t size() override { return file_.size(); }
  void read(std::int64_t offset, std::span<std::byte> out) override { file_.read(offset, out); }

 private:
  File file_;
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
  [[nodiscard]] bool has_file(const fs::path& path) const override { return fs::exists(path); }
  [[nodiscard]] bool has_folder(const fs::path& folder) const override {
    return fs::exists(folder);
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
