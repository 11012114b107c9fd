#include "catalog/stats.hpp"

#include <charconv>
#include <map>

#include "base/error.hpp"

namespace shardkeep {
namespace {

template <class Visit>
void for_each_line(std::string_view text, Visit visit) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  while (!text.empty()) {
    const std::size_t end =
        std::ranges::find_if(text, [](char one) { return one == '\n' || one == '\r'; }) -
        text.begin();
    const auto line = text.substr(0, end);
    if (const auto last = line.find_last_not_of(" \t"); last != std::string_view::npos) {
      visit(line.substr(0, last + 1).substr(line.find_first_not_of(" \t")));
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
}

/// Null for a line that is torn, or is not one of ours.
Json parse_line(std::string_view line) {
  try {
    Json object = from_text(line);
    const bool whole = object.is_object() && object.contains("version") &&
                       object.contains("step") && object["step"].is_number_integer() &&
                       object.contains("metrics") && object["metrics"].is_object();
    return whole && integer_in(object["version"], 0, max_version) > 0 ? std::move(object) : Json();
  } catch (const Error&) {
    return {};
  }
}

struct Stamp {
  Version version = 0;  ///< 0 if the line has none.
  std::int64_t step = 0;
};

/// Of a line that starts as ours do, the rest is not looked at.
Stamp stamp_of(std::string_view line) {
  auto take = [rest = line](std::string_view name, std::int64_t& number) mutable {
    if (!rest.starts_with(name)) return false;
    const auto [end, failure] =
        std::from_chars(rest.data() + name.size(), rest.data() + rest.size(), number);
    rest.remove_prefix(end - rest.data());
    return failure == std::errc{} && rest.starts_with(',');
  };
  if (Stamp stamp; take("{\"version\":", stamp.version) && take(",\"step\":", stamp.step))
    return stamp;
  const Json object = parse_line(line);
  return object.is_null() ? Stamp() : Stamp{object["version"], object["step"]};
}

using ByVersion = std::map<Version, std::string>;

ByVersion by_version(std::string_view text) {
  ByVersion lines;
  for_each_line(text,
                [&](std::string_view line) { lines[stamp_of(line).version].append(line) += '\n'; });
  return lines;
}

/// Takes the lines that cannot be read out of `lines`, from `offset` on.
std::string take_unreadable(std::string& lines, std::int64_t offset) {
  const std::string unchecked = lines.substr(offset);
  lines.resize(offset);
  std::string unreadable;
  for_each_line(unchecked, [&](std::string_view line) {
    (parse_line(line).is_null() ? unreadable : lines).append(line) += '\n';
  });
  return unreadable;
}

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

bool AlignedStats::continues(const AlignedStats& earlier) const {
  return alignment == earlier.alignment && earlier.bytes <= bytes;
}

std::string AlignedStats::read_from(std::int64_t offset) const {
  std::string text(bytes - offset, '\0');
  if (file) file->read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

namespace {

DividedStats divide_once(const RunPaths& paths, Version version, const VersionSet& abandoned,
                         const std::optional<StatsSeal>& seal, const Log* log) {
  DividedStats stats;
  auto& [live, rest, is_as_stored, seal_holds] = stats;
  const auto read = [&](const fs::path& path) {
    return paths.storage()->read(path, max_stats_bytes).value_or("");
  };
  const std::string old_live = read(paths.stats());
  const std::string old_rest = read(paths.abandoned_stats());
  // After a crash in the middle of an alignment, a version's lines may be in both.
  ByVersion lines = by_version(old_live);
  std::string unreadable = std::exchange(lines[0], {});
  lines.erase(0);
  lines.merge(by_version(old_rest));
  for (auto& [stamp, text] : lines) {
    (stamp > 0 && stamp <= version && !abandoned.contains(stamp) ? live : rest) += text;
    std::string().swap(text);
  }
  seal_holds = seal && seal->holds_for(live);
  unreadable += take_unreadable(live, seal_holds ? seal->bytes : 0);
  if (!seal_holds && !unreadable.empty()) seal_holds = seal && seal->holds_for(live);
  // They go first, where they stay when the lines are divided again.
  rest.insert(0, unreadable);
  is_as_stored = live == old_live && rest == old_rest;
  if (log == nullptr) return stats;
  if (!unreadable.empty()) {
    log->warning(
        "{}: lines that are torn, or are not one JSON object with integers for version and step, "
        "are left out; the first is: {:.100}",
        paths.stats().string(), unreadable.substr(0, unreadable.find('\n')));
  }
  if (seal && !seal_holds)
    log->warning("{}: lines were changed or lost after they were saved", paths.stats().string());
  return stats;
}

}  // namespace

DividedStats divide_stats(const RunPaths& paths, Version version, const VersionSet& abandoned,
                          const std::optional<StatsSeal>& seal, const Log* log) {
  // Bytes from a bucket may have been changed on their way.
  for (int spare = seal && paths.storage()->is_remote() ? 2 : 0; spare > 0; --spare) {
    DividedStats stats = divide_once(paths, version, abandoned, seal, nullptr);
    if (stats.seal_holds) return stats;
  }
  return divide_once(paths, version, abandoned, seal, log);
}

std::string merged_stats(std::string_view own, std::string_view other) {
  ByVersion lines = by_version(own);
  lines.merge(by_version(other));
  std::string text;
  for (const auto& [stamp, some] : lines) text += some;
  return text;
}

std::string stats_up_to(const RunPaths& paths, Version version, const VersionSet& abandoned,
                        const std::optional<StatsSeal>& seal, const Log* log) {
  return divide_stats(paths, version, abandoned, seal, log).live;
}

std::vector<Json> parse_stats(std::string_view lines) {
  std::vector<Json> objects;
  for_each_line(lines, [&](std::string_view line) {
    if (Json object = parse_line(line); !object.is_null()) objects.push_back(std::move(object));
  });
  return objects;
}

void for_each_step(std::string_view lines,
                   const std::function<void(std::int64_t, std::string_view)>& visit) {
  for_each_line(lines, [&](std::string_view line) { visit(stamp_of(line).step, line); });
}

}  // namespace shardkeep
