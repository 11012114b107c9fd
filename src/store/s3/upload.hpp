#pragma once

#include <map>

#include "catalog/catalog.hpp"
#include "store/s3/upload_batch.hpp"

namespace shardkeep {

/// Marks an object as one file of one run, under whatever name.
[[nodiscard]] std::string label_of(const Manifest& manifest, const DataFile& file);

/// A conditional write of a small object, which succeeds too if the object has this text already.
/// That is so when the answer to an earlier attempt was lost.
void put_text(const Bucket& bucket, const fs::path& address, const std::string& text,
              const std::string& etag = {});

/// Puts the data files of versions into folders of a bucket.
class Uploader {
 public:
  Uploader(const Bucket& bucket, BatchUploader upload, std::int64_t part_bytes)
      : bucket_(bucket), upload_(std::move(upload)), part_bytes_(part_bytes) {}

  /// The files of this folder can be copied on the server.
  void note_present(const fs::path& folder, const Manifest& manifest);

  /// Goes on from an earlier attempt. A folder that has other files of these names is `busy`, and
  /// is left as it is.
  void upload_data(const Located& version, const fs::path& folder);
  /// Whether the folder has all of the version's data files now.
  [[nodiscard]] bool has_data(const Manifest& manifest, const fs::path& folder) const;
  /// Whether a file of the version may be sent or copied in parts.
  [[nodiscard]] bool goes_in_parts(const Manifest& manifest) const;

 private:
  struct Item {
    std::string name;
    std::string address;
    std::string label;
    std::int64_t bytes = 0;
    std::string twin{};  // An object that has the same bytes.
  };

  [[nodiscard]] bool is_there(const std::string& address, const Item& item) const;
  /// Runs a conditional write, whose failure does not count if the object has come about.
  void create(const Item& item, const std::function<void()>& write) const;
  /// Returns false if some of the files are left for another try.
  bool try_upload(const Located& version, const fs::path& folder);
  bool send_in_parts(const fs::path& from, const std::vector<Item>& items);

  const Bucket& bucket_;
  BatchUploader upload_;
  std::int64_t part_bytes_;
  bool server_copies_ = true;
  std::map<std::string, std::string> present_;  // An address for each label.
};

}  // namespace shardkeep
