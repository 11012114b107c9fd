#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <shardkeep/options.hpp>

#include "base/file.hpp"
#include "layout/region.hpp"

namespace shardkeep {

class BucketClient;

/// The requests that we make of one bucket. Objects are named by their whole `s3://` address. Any
/// thread may use it. Each request is retried a few times, and a failure has no secret in it.
class Bucket {
 public:
  struct Object {
    std::string address;
    std::int64_t bytes = 0;
    std::string etag;
    std::string label{};  ///< What `put` or `start_upload` was given. A listing lacks it.
  };
  struct Upload {
    std::string address;
    std::string id;

    static auto fields(auto& self) { return std::tie(self.address, self.id); }
  };
  struct Receipt {
    std::string etag;
    std::string checksum;

    static auto fields(auto& self) { return std::tie(self.etag, self.checksum); }
  };

  /// Makes no request. Wrong options are `misuse`, and having no credentials is `denied`.
  Bucket(const std::string& name, const S3& options);
  Bucket(const Bucket&) = delete;
  Bucket& operator=(const Bucket&) = delete;
  ~Bucket();

  [[nodiscard]] int connections() const { return connections_; }
  /// Makes all requests fail at once, those under way too.
  void cancel();
  /// A count that rises whenever bytes are sent or received.
  [[nodiscard]] std::int64_t traffic() const;

  [[nodiscard]] std::optional<Object> head(const std::string& address) const;
  [[nodiscard]] std::optional<std::string> get(const std::string& address) const;
  /// An object that is missing or too short is `damaged`.
  void get(const std::string& address, std::int64_t offset, std::span<std::byte> out) const;
  /// All that lies below a folder, sorted.
  [[nodiscard]] std::vector<Object> list(const std::string& folder) const;
  void remove(const std::string& address) const;

  // A write is `busy` unless the object has the `etag`, or, without one, does not exist.
  void put(const std::string& address, std::string_view text, const std::string& etag = {}) const;
  void put(const std::string& address, const File& file, const std::string& label) const;

  /// Its parts, numbered from 1, are all uploaded or all copied.
  [[nodiscard]] Upload start_upload(const std::string& address, const std::string& label,
                                    bool copied) const;
  [[nodiscard]] Receipt upload_part(const Upload& upload, int number, const File& file,
                                    Range bytes) const;
  /// For the end of an upload whose other parts are copied.
  [[nodiscard]] Receipt upload_part(const Upload& upload, int number, std::string_view text) const;
  /// On a server that cannot copy, it is `unsupported`.
  [[nodiscard]] Receipt copy_part(const Upload& upload, int number, const std::string& from,
                                  Range bytes) const;
  /// Returns false if the server has dropped the upload, as AWS does when two writes meet.
  [[nodiscard]] bool complete(const Upload& upload, const std::vector<Receipt>& parts,
                              const std::string& etag = {}) const;
  void abort(const Upload& upload) const;
  [[nodiscard]] std::vector<Upload> unfinished_uploads(const std::string& folder) const;

 private:
  std::unique_ptr<BucketClient> client_;
  int connections_;
};

}  // namespace shardkeep
