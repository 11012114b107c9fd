#include "store/s3/remote_run.hpp"

#include <algorithm>
#include <atomic>
#include <map>

#include "base/error.hpp"

namespace shardkeep {
namespace {

constexpr std::string_view s3_scheme = "s3://";

class RemoteBlob final : public Blob {
 public:
  RemoteBlob(std::shared_ptr<Bucket> bucket, std::string address)
      : bucket_(std::move(bucket)), address_(std::move(address)) {}

  [[nodiscard]] std::int64_t size() override {
    if (size_ < 0) {
      const auto object = bucket_->head(address_);
      if (!object) fail_at(address_, ErrorKind::damaged, "the file is missing");
      size_ = object->bytes;
    }
    return size_;
  }

  void read(std::int64_t offset, std::span<std::byte> out) override {
    bucket_->get(address_, offset, out);
  }
  [[nodiscard]] Traits traits() const override { return {8 << 20, bucket_->connections(), 3}; }

 private:
  std::shared_ptr<Bucket> bucket_;
  std::string address_;
  std::atomic<std::int64_t> size_ = -1;
};

/// A bucket has no folders and no renames. A version's manifest goes last, so a folder is there
/// once that is, and until then it counts as `.partial`.
class BucketStorage final : public Storage {
 public:
  explicit BucketStorage(std::shared_ptr<Bucket> bucket) : bucket_(std::move(bucket)) {}

  [[nodiscard]] bool is_remote() const override { return true; }

  [[nodiscard]] std::optional<std::string> read(const fs::path& path,
                                                std::int64_t limit_bytes) const override {
    auto found = bucket_->get(path);
    if (found && std::ssize(*found) > limit_bytes)
      fail_at(path, ErrorKind::damaged, "it is too large");
    return found;
  }

  [[nodiscard]] std::vector<std::string> list(const fs::path& folder) const override {
    std::map<std::string, bool> whole;
    for (const auto& object : bucket_->list(folder)) {
      const fs::path path = object.address;
      if (path.parent_path().parent_path() == folder)
        whole[path.parent_path().filename()] |= path.filename() == manifest_name;
    }
    std::vector<std::string> names;
    names.reserve(whole.size());
    for (const auto& [name, is_whole] : whole) names.push_back(is_whole ? name : name + ".partial");
    return names;
  }

  [[nodiscard]] bool has_file(const fs::path& path) const override {
    return bucket_->head(path).has_value();
  }
  [[nodiscard]] bool has_folder(const fs::path& folder) const override {
    return has_file(folder / manifest_name);
  }
  [[nodiscard]] std::unique_ptr<Blob> open(const fs::path& path) const override {
    return std::make_unique<RemoteBlob>(bucket_, path);
  }

 private:
  std::shared_ptr<Bucket> bucket_;
};

/// The address itself is not shown, in case someone has put a password into it.
std::string bucket_in(const std::string& address) {
  const std::string rest = is_s3_address(address) ? address.substr(s3_scheme.size()) : "";
  std::string name = rest.substr(0, rest.find('/'));
  const auto has = [&](const char* part) { return (rest + "/").find(part) != std::string::npos; };
  if (const auto query = rest.find('?');
      query != std::string::npos && rest.find('=', query) != std::string::npos) {
    fail(ErrorKind::misuse,
         "the address of a run in a bucket is s3://BUCKET/PREFIX, with no query or signature");
  }
  if (name.empty() || has("/./") || has("/../") || rest.find("//") != std::string::npos ||
      !std::ranges::all_of(name, [](unsigned char letter) {
        return std::isalnum(letter) != 0 || letter == '-' || letter == '.' || letter == '_';
      })) {
    fail(ErrorKind::misuse,
         "the address of a run in a bucket is s3://BUCKET/PREFIX, with no key or password");
  }
  return name;
}

}  // namespace

bool is_s3_address(const fs::path& run) { return run.native().starts_with(s3_scheme); }

fs::path anchored(fs::path run) {
  if (run.empty() || run.native().find("://") != std::string::npos) return run;
  return fs::absolute(run);
}

RemoteRun::RemoteRun(const std::string& address, const S3& options)
    : bucket(std::make_shared<Bucket>(bucket_in(address), options)),
      paths(address.substr(0, address.find_last_not_of('/') + 1),
            std::make_shared<BucketStorage>(bucket)) {}

RunPaths paths_of_run(const fs::path& run, const S3& options) {
  return is_s3_address(run) ? RemoteRun(run, options).paths : RunPaths(run);
}

}  // namespace shardkeep
