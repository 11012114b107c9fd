#include "store/s3/upload.hpp"

#include <atomic>

#include "base/parallel.hpp"
#include "store/s3/parts.hpp"

namespace shardkeep {

std::string label_of(const Manifest& manifest, const DataFile& file) {
  return fmt::format("{}-{}", manifest.run_id, file.identity());
}

void put_text(const Bucket& bucket, const fs::path& address, const std::string& text,
              const std::string& etag) {
  try {
    bucket.put(address, text, etag);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::busy) throw;
    if (bucket.get(address) != text) throw;
  }
}

void Uploader::note_present(const fs::path& folder, const Manifest& manifest) {
  for (const auto& [name, file] : manifest.files)
    present_[label_of(manifest, file)] = folder / name;
}

bool Uploader::is_there(const std::string& address, const Item& item) const {
  const auto object = bucket_.head(address);
  if (object && address == item.address &&
      (object->label != item.label || object->bytes != item.bytes)) {
    fail_at(address, ErrorKind::busy, "another job has written it");
  }
  return object && object->label == item.label && object->bytes == item.bytes;
}

void Uploader::create(const Item& item, const std::function<void()>& write) const {
  try {
    write();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::unreachable || !is_there(item.address, item)) throw;
  }
}

void Uploader::upload_data(const Located& version, const fs::path& folder) {
  for (int tries = 1; !try_upload(version, folder); ++tries) {
    if (tries == 4) fail_at(folder, ErrorKind::io, "the server keeps dropping its uploads");
  }
  note_present(folder, version.manifest);
}

bool Uploader::has_data(const Manifest& manifest, const fs::path& folder) const {
  std::vector<std::string> addresses;
  addresses.reserve(manifest.files.size());
  for (const auto& [name, file] : manifest.files) addresses.push_back(folder / name);
  std::atomic<bool> has_all = true;
  in_parallel(addresses.size(), bucket_.connections(), [&](std::size_t i) {
    if (!bucket_.head(addresses[i])) has_all = false;
  });
  return has_all;
}

bool Uploader::goes_in_parts(const Manifest& manifest) const {
  return std::ranges::any_of(manifest.files, [&](const auto& file) {
    return present_.contains(label_of(manifest, file.second)) ||
           parts_of(file.second.bytes, part_bytes_).size() > 1;
  });
}

bool Uploader::try_upload(const Located& version, const fs::path& folder) {
  std::vector<Item> small;
  std::vector<Item> large;
  UploadBatch check{version.folder};
  for (const auto& [name, file] : version.manifest.files) {
    Item item{name, folder / name, label_of(version.manifest, file), file.bytes};
    if (is_there(item.address, item)) continue;
    if (const auto twin = present_.find(item.label);
        server_copies_ && twin != present_.end() && is_there(twin->second, item)) {
      item.twin = twin->second;
    } else {
      check.files.push_back(name);
    }
    (item.twin.empty() && parts_of(item.bytes, part_bytes_).size() <= 1 ? small : large)
        .push_back(std::move(item));
  }
  if (!check.files.empty()) (void)upload_(check);
  in_parallel(small.size(), bucket_.connections(), [&](std::size_t i) {
    const Item& item = small[i];
    create(item, [&] {
      bucket_.put(item.address, File::open_to_read(version.folder / item.name), item.label);
    });
  });
  return large.empty() || send_in_parts(version.folder, large);
}

// A copy goes in parts too, since not every server has a conditional CopyObject. Uploads that a
// failure leaves unfinished are abandoned by the next attempt.
bool Uploader::send_in_parts(const fs::path& from, const std::vector<Item>& items) {
  constexpr std::int64_t copied_part_bytes = 128 << 20;
  UploadBatch batch;
  std::vector<std::size_t> starts;
  for (const Item& item : items) {
    const bool copied = !item.twin.empty();
    const auto upload = bucket_.start_upload(item.address, item.label, copied);
    starts.push_back(batch.parts.size());
    for (int number = 0;
         const Range bytes : parts_of(item.bytes, copied ? copied_part_bytes : part_bytes_)) {
      batch.parts.push_back(
          {upload, ++number, bytes, copied ? item.twin : (from / item.name).string()});
    }
  }
  starts.push_back(batch.parts.size());
  const auto upload_of = [&](std::size_t item) { return batch.parts[starts[item]].upload; };
  Receipts receipts;
  try {
    receipts = upload_(batch);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    server_copies_ = false;
    for (std::size_t i = 0; i < items.size(); ++i) bucket_.abort(upload_of(i));
    return false;
  }
  std::atomic<bool> all_done = true;
  in_parallel(items.size(), bucket_.connections(), [&](std::size_t i) {
    create(items[i], [&] {
      if (bucket_.complete(upload_of(i),
                           {receipts.begin() + starts[i], receipts.begin() + starts[i + 1]})) {
        return;
      }
      all_done = false;
      bucket_.abort(upload_of(i));
    });
  });
  return all_done;
}

}  // namespace shardkeep
