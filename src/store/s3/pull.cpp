#include "store/s3/pull.hpp"

#include <mutex>

#include "base/folder.hpp"
#include "base/parallel.hpp"
#include "store/folder/verify.hpp"
#include "store/s3/bucket_marks.hpp"
#include "store/s3/claims.hpp"
#include "store/s3/parts.hpp"

namespace shardkeep {
namespace {

/// Nothing unless a file or folder is there.
std::optional<fs::perms> mode_of(const fs::path& path) {
  std::error_code absent;
  const auto status = fs::symlink_status(path, absent);
  if (!fs::is_regular_file(status) && !fs::is_directory(status)) return std::nullopt;
  return status.permissions();
}

class Downloader {
 public:
  Downloader(const Bucket& bucket, Progress progress)
      : bucket_(bucket), progress_(std::move(progress)) {}

  /// As `RunWriter::install`. What takes the place of a damaged folder or file gets its mode.
  void install(const Located& version, RunWriter& writer, const std::string& snapshot = {}) {
    const RunPaths& here = writer.paths();
    const fs::path place =
        snapshot.empty() ? here.version(version.manifest.version) : here.snapshot(snapshot);
    const auto manifest_mode = mode_of(place / manifest_name);
    const auto folder_mode = mode_of(place);
    writer.install(
        version,
        [&](const fs::path& folder) {
          // Until all modes are set, no one else can look in.
          if (folder_mode)
            fs::permissions(folder, fs::perms::owner_all | (*folder_mode & fs::perms::set_gid));
          fill(version, folder);
          for (const auto& [name, file] : version.manifest.files) {
            if (const auto mode = mode_of(place / name)) fs::permissions(folder / name, *mode);
          }
        },
        snapshot);
    if (manifest_mode) fs::permissions(place / manifest_name, *manifest_mode);
    if (folder_mode) fs::permissions(place, *folder_mode);
    for (const auto& [name, file] : version.manifest.files)
      present_[file.identity()] = place / name;
  }

 private:
  void fill(const Located& version, const fs::path& folder) {
    std::set<std::string> names;
    for (const auto& [name, file] : version.manifest.files) {
      const auto twin = present_.find(file.identity());
      if (twin == present_.end() || !try_link(twin->second, folder / name)) names.insert(name);
    }
    for (int attempt = 1;; ++attempt) {
      try {
        return download(version, names, folder);
      } catch (const Error& error) {
        // The bytes may have been changed on their way.
        if (error.kind() != ErrorKind::damaged) throw;
        if (attempt == 3)
          throw Error(error.kind(), error.cause(),
                      {.path = version.folder, .tensor = error.site().tensor});
      }
    }
  }

  void download(const Located& version, const std::set<std::string>& names,
                const fs::path& folder) {
    allow_open_files(3 * names.size());  // The check opens each up to twice more.
    std::map<std::string, File> files;
    std::vector<std::pair<std::string, Range>> parts;
    std::int64_t total = 0;
    for (const auto& name : names) {
      const auto bytes = version.manifest.files.at(name).bytes;
      (void)files.emplace(name, File::open_to_write(folder / name)).first->second.reserve(bytes);
      for (const Range part : parts_of(bytes, 16 << 20)) parts.emplace_back(name, part);
      total += bytes;
    }
    std::mutex mutex;
    std::int64_t done = 0;
    in_parallel(parts.size(), bucket_.connections(), [&](std::size_t i) {
      thread_local Buffer memory;
      const auto& [name, part] = parts[i];
      const auto bytes = memory.get(part.size());
      bucket_.get(version.folder / name, part.begin, bytes);
      files.at(name).write(part.begin, bytes);
      files.at(name).start_writeback(part.begin, part.size());
      const std::scoped_lock lock(mutex);
      if (progress_) progress_(done += part.size(), total);
    });
    require_whole(folder, version.manifest, names, {});
    for (auto& [name, file] : files) file.sync();
  }

  const Bucket& bucket_;
  Progress progress_;
  std::map<std::string, fs::path> present_;  // Files that can be linked, by their identity.
};

}  // namespace

void pull_version(const RemoteRun& remote, const Located& version, RunWriter& writer) {
  const BucketMarks marks = BucketMarks::read(remote.paths);
  Downloader(*remote.bucket, {}).install(version, writer);
  marks.give_to(writer.paths(), version.manifest.version);
}

void pull_run(const RemoteRun& remote, RunWriter& writer, bool all, const Progress& progress) {
  const Catalog there(as_claimed(remote).paths);
  writer.catch_up(there);
  const RunPaths& here = writer.paths();
  const BucketMarks marks = BucketMarks::read(remote.paths);
  Downloader downloader(*remote.bucket, progress);
  const History history = writer.history();
  const auto pull = [&](Version number) {
    const Located version = there.load_version(number);
    const auto own = sound_manifest(here.version(number));
    if (!own || own->id != version.manifest.id) {
      // A save that was never committed here may have the number.
      if (own && history.abandoned.contains(number)) return;
      downloader.install(version, writer);
    }
    marks.give_to(here, number);
  };
  if (history.current_id == there.history().current_id) pull(history.current);
  for (const Version version : all ? there.versions() : std::vector<Version>()) {
    if (!history.damaged.contains(version)) pull(version);
  }
  for (const auto& name : remote.paths.snapshot_names()) {
    if (!fs::exists(here.snapshot(name)))  // Or the name is the user's.
      downloader.install(there.load_snapshot(name), writer, name);
  }
  writer.store_caught_up();
}

}  // namespace shardkeep
