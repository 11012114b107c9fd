#include "store/s3/pull.hpp"

#include <mutex>

#include "base/folder.hpp"
#include "base/parallel.hpp"
#include "store/folder/verify.hpp"
#include "store/s3/parts.hpp"

namespace shardkeep {
namespace {

class Downloader {
 public:
  Downloader(const Bucket& bucket, Progress progress)
      : bucket_(bucket), progress_(std::move(progress)) {}

  /// What `RunWriter::install` needs.
  [[nodiscard]] RunWriter::Fill fill_from(const Located& version) {
    return [this, &version](const fs::path& folder) { fill(version, folder); };
  }

  /// The files of this folder can be linked.
  void note_present(const fs::path& folder, const Manifest& manifest) {
    for (const auto& [name, file] : manifest.files) present_[file.identity()] = folder / name;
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
  std::map<std::string, fs::path> present_;
};

}  // namespace

void pull_version(const RemoteRun& remote, const Located& version, RunWriter& writer) {
  Downloader downloader(*remote.bucket, {});
  writer.install(version, downloader.fill_from(version));
}

void pull_run(const RemoteRun& remote, RunWriter& writer, bool all, const Progress& progress) {
  const Catalog there(remote.paths);
  writer.catch_up(there);
  const RunPaths& here = writer.paths();
  Downloader downloader(*remote.bucket, progress);
  const auto pull = [&](const Located& version, const std::string& snapshot) {
    const fs::path folder =
        snapshot.empty() ? here.version(version.manifest.version) : here.snapshot(snapshot);
    const auto own = sound_manifest(folder);
    if (own && own->id == version.manifest.id) return;
    if (!snapshot.empty() && fs::exists(folder)) return;  // The name is the user's.
    writer.install(version, downloader.fill_from(version), snapshot);
    downloader.note_present(folder, version.manifest);
  };
  const History history = writer.history();
  const auto versions = there.versions();
  if (history.current_id == there.history().current_id)
    pull(there.load_version(history.current), {});
  for (const Version version : all ? versions : std::vector<Version>()) {
    if (history.is_live(version)) pull(there.load_version(version), {});
  }
  for (const auto& name : remote.paths.snapshot_names()) pull(there.load_snapshot(name), name);
  writer.store_caught_up();
}

}  // namespace shardkeep
