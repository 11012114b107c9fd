#include "catalog/stats.hpp"

#include <map>

#include "base/error.hpp"
#include "base/folder.hpp"

namespace shardkeep {
namespace {

template <class Visit>
void for_each_line(std::string_view text, Visit visit) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  while (!text.empty()) {
    const auto end = std::min(text.find_first_of("\r\n"), text.size());
    const auto line = text.substr(0, end);
    if (const auto last = line.find_last_not_of(" \t"); last != std::string_view::npos) {
      visit(line.substr(0, last + 1));
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
}

/// 0 for a line that is torn, or is not one of ours.
Version stamp_of(std::string_view line) {
  try {
    const Json object = from_text(line);
    const bool whole = object.is_object() && object.contains("version") &&
                       object.contains("step") && object["step"].is_number_integer() &&
                       object.contains("metrics") && object["metrics"].is_object();
    return whole ? integer_in(object["version"], 1, max_version) : 0;
  } catch (const Error&) {
    return 0;
  }
}

using ByVersion = std::map<Version, std::string>;

ByVersion by_version(std::string_view text) {
  ByVersion lines;
  for_each_line(text, [&](std::string_view line) { lines[stamp_of(line)].append(line) += '\n'; });
  return lines;
}

/// Both files of a run, divided anew.
struct Division {
  Division(const RunPaths& paths, Version current, const VersionSet& abandoned, const Log* log)
      : old_live(paths.storage()->read(paths.stats(), max_stats_bytes).value_or("")),
        old_rest(paths.storage()->read(paths.abandoned_stats(), max_stats_bytes).value_or("")) {
    // After a crash in the middle of `align_stats`, a version's lines may be in both.
    ByVersion lines = by_version(old_live);
    if (log != nullptr && lines.contains(0)) {
      log->warning(
          "{}: lines that are torn, or are not one JSON object with integers for version and step, "
          "are "
          "left out; the first is: {:.100}",
          paths.stats().string(), lines[0].substr(0, lines[0].find('\n')));
    }
    for (const auto& [version, text] : by_version(old_rest)) {
      if (version == 0) lines[0].insert(0, text);
      lines.try_emplace(version, text);
    }
    for (const auto& [version, text] : lines) {
      (version > 0 && version <= current && !abandoned.contains(version) ? live : rest) += text;
    }
  }

  std::string old_live;
  std::string old_rest;
  std::string live;
  std::string rest;
};

}  // namespace

void UnsavedStats::add(std::int64_t step, std::optional<std::int64_t> epoch, const Json& metrics) {
  if (!metrics.is_null() && !metrics.is_object()) {
    fail(ErrorKind::misuse, "metrics must be a JSON object, as in {{{{\"loss\", loss}}}}");
  }
  if (metrics.empty()) return;
  const std::string text = to_text(metrics);
  auto out = fmt::format_to(std::back_inserter(lines_), "\"step\":{},", step);
  if (epoch) fmt::format_to(out, "\"epoch\":{},", *epoch);
  if (std::exchange(resumed_, false)) lines_ += "\"resumed\":true,";
  fmt::format_to(out, "\"metrics\":{}}}\n", text);
}

void UnsavedStats::resume() {
  clear();
  resumed_ = true;
}

void UnsavedStats::take_from(UnsavedStats& later) { lines_ += std::exchange(later.lines_, {}); }

std::string UnsavedStats::stamped(Version version) const {
  std::string text;
  for_each_line(lines_, [&](std::string_view line) {
    fmt::format_to(std::back_inserter(text), "{{\"version\":{},{}\n", version, line);
  });
  return text;
}

AlignedStats AlignedStats::of(const RunPaths& paths) {
  if (!fs::exists(paths.stats())) return {};
  const auto file = std::make_shared<const File>(File::open_to_read(paths.stats()));
  return {file, file->size()};
}

bool AlignedStats::continues(const AlignedStats& earlier) const {
  return file && earlier.file && earlier.bytes <= bytes &&
         file->is_behind(earlier.file->descriptor());
}

std::string AlignedStats::read_from(std::int64_t offset) const {
  std::string text(bytes - offset, '\0');
  if (file) file->read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

void detach_stats(const WriterLock& lock) {
  const auto text = read_file(lock.paths().stats(), max_stats_bytes);
  if (!text) return;
  lock.replace(lock.paths().stats(), *text);
  sync_folder(lock.paths().root());
}

void append_stats(const WriterLock& lock, std::string_view lines) {
  if (lines.empty()) return;
  const RunPaths& paths = lock.paths();
  // A copy of the run that was made of hard links must not grow with this one.
  if (fs::exists(paths.stats()) && fs::hard_link_count(paths.stats()) > 1) detach_stats(lock);
  File file = File::open_to_write(paths.stats());
  lock.require_still_ours();  // A successor from here on detaches the file that is open.
  const auto size = file.size();
  file.write(size, lines);
  file.sync();
  file.close();
  if (size == 0) sync_folder(paths.root());
}

void align_stats(const WriterLock& lock, const History& history, const Log& log) {
  const RunPaths& paths = lock.paths();
  const Division stats(paths, history.current, history.abandoned, &log);
  if (stats.live == stats.old_live && stats.rest == stats.old_rest) return;
  // In this order no line is ever in neither file.
  const auto put = [&](const fs::path& path, const std::string& text) {
    lock.replace(path, text);
    sync_folder(paths.root());
  };
  if (!stats.rest.empty()) put(paths.abandoned_stats(), stats.rest + stats.live);
  put(paths.stats(), stats.live);
  if (stats.rest.empty()) {
    fs::remove(paths.abandoned_stats());
  } else {
    put(paths.abandoned_stats(), stats.rest);
  }
}

std::string stats_up_to(const RunPaths& paths, Version version, const VersionSet& abandoned,
                        const Log* log) {
  return Division(paths, version, abandoned, log).live;
}

std::vector<Json> parse_stats(std::string_view lines) {
  std::vector<Json> objects;
  for_each_line(lines, [&](std::string_view line) { objects.push_back(from_text(line)); });
  return objects;
}

}  // namespace shardkeep
