#include "catalog/stats_file.hpp"

#include "base/client_cache.hpp"
#include "base/folder.hpp"
#include "base/permissions.hpp"

namespace shardkeep {

AlignedStats StatsFile::as_it_is() const {
  const fs::path path = lock_.paths().stats();
  if (!exists_now(path)) return {.file = nullptr, .alignment = alignment_};
  const auto file = std::make_shared<const File>(File::open_to_read(path));
  return {file, file->size(), alignment_};
}

void StatsFile::put(const fs::path& path, std::string_view text) const {
  lock_.replace(path, text);
  sync_folder(lock_.paths().root());
}

AlignedStats StatsFile::align(const History& history, const std::optional<StatsSeal>& of_manifest) {
  if (seal_ && !taken_) {
    if (AlignedStats file = as_it_is(); file.bytes == seal_->bytes) return file;
  }
  const RunPaths& paths = lock_.paths();
  ++alignment_;
  const auto known = taken_ ? std::nullopt : seal_ ? seal_ : of_manifest;
  DividedStats stats = divide_stats(paths, history.current, history.abandoned, known, &log_);
  if (taken_) stats = {taken_->live, merged_stats(stats.rest, taken_->rest)};
  if (!stats.is_as_stored) {
    if (!stats.rest.empty() && !fs::exists(fs::symlink_status(paths.abandoned_stats())))
      create_like(paths.abandoned_stats(), paths.stats()).close();
    // In this order no line is ever in neither file.
    if (!stats.rest.empty()) put(paths.abandoned_stats(), stats.rest + stats.live);
    put(paths.stats(), stats.live);
    if (stats.rest.empty()) {
      fs::remove(paths.abandoned_stats());
    } else {
      put(paths.abandoned_stats(), stats.rest);
    }
  }
  seal_ = StatsSeal().extended_by(stats.live);
  taken_.reset();
  return as_it_is();
}

void StatsFile::take_back() const noexcept try {
  const fs::path path = lock_.paths().stats();
  if (!fs::exists(path) || std::cmp_less_equal(fs::file_size(path), seal().bytes)) return;
  File file = File::open_existing(path);
  lock_.require_still_ours();
  file.resize(seal().bytes);
} catch (...) {
  return;  // The next alignment sets the lines aside.
}

void StatsFile::detach() const {
  if (const auto text = read_file(lock_.paths().stats(), max_stats_bytes))
    put(lock_.paths().stats(), *text);
}

void StatsFile::append(std::string_view lines) const {
  if (lines.empty()) return;
  const RunPaths& paths = lock_.paths();
  // A snapshot, or a copy of the run that was made of hard links, must not grow with this file.
  if (fs::exists(paths.stats()) && fs::hard_link_count(paths.stats()) > 1) detach();
  File file = File::open_to_write(paths.stats());
  lock_.require_still_ours();  // A successor from here on detaches the file that is open.
  const auto size = file.size();
  file.write(size, lines);
  file.sync();
  file.close();
  if (size == 0) sync_folder(paths.root());
}

}  // namespace shardkeep
