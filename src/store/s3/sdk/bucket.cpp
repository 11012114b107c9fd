#include "store/s3/bucket.hpp"

#include <aws/core/utils/HashingUtils.h>
#include <aws/core/utils/StringUtils.h>
#include <aws/crt/checksum/CRC.h>
#include <aws/s3/S3Client.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListMultipartUploadsRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartCopyRequest.h>
#include <aws/s3/model/UploadPartRequest.h>

#include <array>

#include "base/error.hpp"
#include "store/s3/parts.hpp"
#include "store/s3/sdk/client.hpp"
#include "store/s3/sdk/streams.hpp"

namespace shardkeep {
namespace {

namespace model = Aws::S3::Model;
using Aws::S3::S3Client;
constexpr const char* label_key = "shardkeep";

/// CRC-32C, as S3 spells it.
std::string checksum_of(std::iostream& body) {
  body.exceptions(std::ios::badbit);
  std::vector<char> chunk(64 << 10);
  std::uint32_t crc = 0;
  while (body.read(chunk.data(), std::ssize(chunk)).gcount() > 0) {
    crc = Aws::Crt::Checksum::ComputeCRC32C(aws_byte_cursor_from_array(chunk.data(), body.gcount()),
                                            crc);
  }
  body.exceptions({});
  body.clear();
  body.seekg(0);
  Aws::Utils::ByteBuffer bytes(4);
  for (int i = 0; i < 4; ++i) bytes[i] = crc >> (24 - 8 * i);
  return Aws::Utils::HashingUtils::Base64Encode(bytes);
}

template <class Request>
void set_body(Request& request, const std::shared_ptr<std::iostream>& body, std::int64_t bytes) {
  request.SetChecksumCRC32C(checksum_of(*body));
  request.SetContentLength(bytes);
  request.SetBody(body);
}

void set_body(auto& request, std::string_view text) {
  set_body(request, std::make_shared<std::stringstream>(std::string(text)), std::ssize(text));
}

std::string range_header(Range bytes) {
  return fmt::format("bytes={}-{}", bytes.begin, bytes.end - 1);
}

}  // namespace

Bucket::Bucket(const std::string& name, const S3& options)
    : client_(std::make_unique<BucketClient>(name, connection_for(options))),
      connections_(options.connections) {}
Bucket::~Bucket() = default;

void Bucket::cancel() { client_->cancel(); }
std::int64_t Bucket::traffic() const { return client_->traffic(); }

std::optional<Bucket::Object> Bucket::head(const std::string& address) const {
  auto outcome =
      client_->send(&S3Client::HeadObject, client_->about<model::HeadObjectRequest>(address));
  if (!outcome.IsSuccess() &&
      outcome.GetError().GetResponseCode() == Aws::Http::HttpResponseCode::NOT_FOUND)
    return std::nullopt;
  const auto found = client_->result(std::move(outcome), address);
  const auto label = found.GetMetadata().find(label_key);
  return Object{address, found.GetContentLength(), found.GetETag(),
                label == found.GetMetadata().end() ? "" : label->second};
}

std::optional<std::string> Bucket::get(const std::string& address) const {
  auto request = client_->about<model::GetObjectRequest>(address);
  request.SetChecksumMode(model::ChecksumMode::ENABLED);
  auto outcome = client_->send(&S3Client::GetObject, request);
  if (!outcome.IsSuccess() && BucketClient::is_absent(outcome.GetError())) return std::nullopt;
  const auto found = client_->result(std::move(outcome), address);
  return std::string(std::istreambuf_iterator<char>(found.GetBody()), {});
}

void Bucket::get(const std::string& address, std::int64_t offset, std::span<std::byte> out) const {
  if (out.empty()) return;
  auto request = client_->about<model::GetObjectRequest>(address);
  request.SetRange(range_header({offset, offset + std::ssize(out)}));
  request.SetResponseStreamFactory([out] { return Aws::New<SpanStream>(label_key, out); });
  auto outcome = client_->send(&S3Client::GetObject, request);
  if (!outcome.IsSuccess() && BucketClient::is_absent(outcome.GetError()))
    fail_at(address, ErrorKind::damaged, "the file is missing");
  if (outcome.IsSuccess() || outcome.GetError().GetExceptionName() != "InvalidRange") {
    const auto found = client_->result(std::move(outcome), address);
    if (found.GetBody().tellp() == std::ssize(out)) return;
    if (found.GetContentLength() >= std::ssize(out))
      fail_at(address, ErrorKind::io, "the server sent another range");
  }
  fail_at(address, ErrorKind::damaged, "the file is cut short");
}

std::vector<Bucket::Object> Bucket::list(const std::string& folder) const {
  model::ListObjectsV2Request request;
  request.SetBucket(client_->name());
  request.SetPrefix(client_->key_of(folder + "/"));
  for (std::vector<Object> objects;;) {
    const auto page = client_->result(client_->send(&S3Client::ListObjectsV2, request), folder);
    for (const auto& one : page.GetContents())
      objects.push_back({client_->address_of(one.GetKey()), one.GetSize(), one.GetETag()});
    if (!page.GetIsTruncated()) return objects;
    request.SetContinuationToken(page.GetNextContinuationToken());
  }
}

void Bucket::remove(const std::string& address) const {
  client_->result(
      client_->send(&S3Client::DeleteObject, client_->about<model::DeleteObjectRequest>(address)),
      address);
}

void Bucket::put(const std::string& address, std::string_view text, const std::string& etag) const {
  auto request = client_->about<model::PutObjectRequest>(address);
  set_body(request, text);
  client_->result(client_->send_if(&S3Client::PutObject, request, etag), address);
}

void Bucket::put(const std::string& address, const File& file, const std::string& label) const {
  auto request = client_->about<model::PutObjectRequest>(address);
  request.AddMetadata(label_key, label);
  set_body(request, std::make_shared<FileRangeStream>(file, Range{0, file.size()}), file.size());
  client_->result(client_->send_if(&S3Client::PutObject, request, {}), address);
}

Bucket::Upload Bucket::start_upload(const std::string& address, const std::string& label,
                                    bool copied) const {
  auto request = client_->about<model::CreateMultipartUploadRequest>(address);
  request.AddMetadata(label_key, label);
  if (!copied) request.SetChecksumAlgorithm(model::ChecksumAlgorithm::CRC32C);
  return {address,
          client_->result(client_->send(&S3Client::CreateMultipartUpload, request), address)
              .GetUploadId()};
}

Bucket::Receipt Bucket::upload_part(const Upload& upload, int number, const File& file,
                                    Range bytes) const {
  auto request = client_->about<model::UploadPartRequest>(upload.address);
  request.WithUploadId(upload.id).SetPartNumber(number);
  set_body(request, std::make_shared<FileRangeStream>(file, bytes), bytes.size());
  return {client_->result(client_->send(&S3Client::UploadPart, request), upload.address).GetETag(),
          request.GetChecksumCRC32C()};
}

Bucket::Receipt Bucket::upload_part(const Upload& upload, int number, std::string_view text) const {
  auto request = client_->about<model::UploadPartRequest>(upload.address);
  request.WithUploadId(upload.id).SetPartNumber(number);
  set_body(request, text);
  return {client_->result(client_->send(&S3Client::UploadPart, request), upload.address).GetETag(),
          {}};
}

Bucket::Receipt Bucket::copy_part(const Upload& upload, int number, const std::string& from,
                                  Range bytes) const {
  auto request = client_->about<model::UploadPartCopyRequest>(upload.address);
  request.WithUploadId(upload.id).SetPartNumber(number);
  request.SetCopySource(client_->name() + "/" + client_->key_of(from));
  // AWS takes no range of a small object, which is one part.
  if (number > 1 || bytes.size() > min_part_bytes) request.SetCopySourceRange(range_header(bytes));
  auto outcome = client_->send(&S3Client::UploadPartCopy, request);
  const int status = outcome.IsSuccess() ? 200 : BucketClient::status_of(outcome.GetError());
  const bool is_refused =
      status == 405 || status == 501 ||
      (status == 400 && !outcome.GetError().GetExceptionName().ends_with("Token"));
  if (!is_refused) {
    const auto copied = client_->result(std::move(outcome), upload.address).GetCopyPartResult();
    if (!copied.GetETag().empty()) return {copied.GetETag(), {}};
  }
  fail_at(upload.address, ErrorKind::unsupported, "the server does not copy parts (status {})",
          status);
}

bool Bucket::complete(const Upload& upload, const std::vector<Receipt>& parts,
                      const std::string& etag) const {
  model::CompletedMultipartUpload all;
  for (int number = 0; const auto& [etag, checksum] : parts) {
    auto part = model::CompletedPart().WithETag(etag).WithPartNumber(++number);
    if (!checksum.empty()) part.SetChecksumCRC32C(checksum);
    all.AddParts(std::move(part));
  }
  auto request = client_->about<model::CompleteMultipartUploadRequest>(upload.address);
  request.WithUploadId(upload.id).SetMultipartUpload(std::move(all));
  auto outcome = client_->send_if(&S3Client::CompleteMultipartUpload, request, etag);
  if (!outcome.IsSuccess() && (BucketClient::status_of(outcome.GetError()) == 409 ||
                               BucketClient::is_absent(outcome.GetError()))) {
    return false;
  }
  client_->result(std::move(outcome), upload.address);
  return true;
}

void Bucket::abort(const Upload& upload) const {
  auto request = client_->about<model::AbortMultipartUploadRequest>(upload.address);
  auto outcome = client_->send(&S3Client::AbortMultipartUpload, request.WithUploadId(upload.id));
  if (outcome.IsSuccess() || !BucketClient::is_absent(outcome.GetError()))
    client_->result(std::move(outcome), upload.address);
}

std::vector<Bucket::Upload> Bucket::unfinished_uploads(const std::string& folder) const {
  const std::string prefix = client_->key_of(folder + "/");
  std::vector<Upload> uploads;
  // MinIO takes a prefix for a whole key, and lists all of the bucket's uploads without one.
  for (const std::string& asked : {prefix, std::string()}) {
    model::ListMultipartUploadsRequest request;
    request.SetBucket(client_->name());
    if (!asked.empty()) request.SetPrefix(asked);
    for (bool more = true; more;) {
      const auto page =
          client_->result(client_->send(&S3Client::ListMultipartUploads, request), folder);
      for (const auto& one : page.GetUploads()) {
        if (one.GetKey().starts_with(prefix))
          uploads.push_back({client_->address_of(one.GetKey()), one.GetUploadId()});
      }
      more = page.GetIsTruncated();
      request.WithKeyMarker(page.GetNextKeyMarker())
          .SetUploadIdMarker(page.GetNextUploadIdMarker());
    }
    if (!uploads.empty() || !client_->has_endpoint()) break;
  }
  return uploads;
}

}  // namespace shardkeep
