#pragma once

#include <functional>

#include "store/folder/verify.hpp"
#include "store/s3/bucket.hpp"

namespace shardkeep {

/// The part of an upload that the ranks share. It is one of two things.
struct UploadBatch {
  struct Part {
    Bucket::Upload upload;
    int number = 0;
    Range bytes;
    std::string from;  ///< A file, or an object to copy.

    static auto fields(auto& self) {
      return std::tie(self.upload, self.number, self.bytes, self.from);
    }
  };

  /// Files of a version to check, so that damage never takes the place of a whole version,
  std::string folder{};
  std::vector<std::string> files{};
  /// or parts to send.
  std::vector<Part> parts{};

  static auto fields(auto& self) { return std::tie(self.folder, self.files, self.parts); }
};

using Receipts = std::vector<Bucket::Receipt>;

/// Checks one share of the files, and sends the parts.
[[nodiscard]] Receipts upload_batch(const Bucket& bucket, const UploadBatch& batch, Share share,
                                    const std::function<void(std::int64_t bytes)>& on_sent = {});

/// Does all of it, alone or with other ranks, and returns a receipt for each part.
using BatchUploader = std::function<Receipts(const UploadBatch&)>;

}  // namespace shardkeep
