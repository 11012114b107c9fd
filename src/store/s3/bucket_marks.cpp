#include "store/s3/bucket_marks.hpp"

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/folder.hpp"

namespace shardkeep {
namespace {

constexpr std::int64_t max_marks_bytes = std::int64_t{256} << 20;

/// Null if the file is missing or damaged.
Json json_at(const RunPaths& run, const fs::path& path) {
  try {
    return from_text(run.storage()->read(path, max_marks_bytes).value_or("null"));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    return {};
  }
}

/// 0 if it has none.
Version version_of_mark(const Json& mark) {
  return mark.contains("version") && mark["version"].is_number_integer()
             ? mark["version"].get<Version>()
             : 0;
}

void note_pin(const Json& mark, std::map<Version, double>& pinned_until) {
  if (!mark.contains("until") || !mark["until"].is_number()) return;
  double& until = pinned_until[version_of_mark(mark)];
  until = std::max(until, mark["until"].get<double>());
}

}  // namespace

BucketMarks BucketMarks::read(const RunPaths& run) {
  BucketMarks marks;
  for (const Json& mark : json_at(run, address_in(run))) {
    note_pin(mark, marks.pinned_until_);
    if (mark.contains("metrics") && mark["metrics"].is_object())
      marks.metrics_[version_of_mark(mark)] = mark["metrics"];
  }
  return marks;
}

std::string BucketMarks::text() const {
  Json all = Json::array();
  for (const auto& [version, until] : pinned_until_)
    all.push_back({{"version", version}, {"until", until}});
  for (const auto& [version, metrics] : metrics_)
    all.push_back({{"version", version}, {"metrics", metrics}});
  return to_text(all) + "\n";
}

void BucketMarks::take_from(const RunPaths& folder, const std::vector<Version>& versions,
                            const std::function<bool(Version)>& is_in_bucket) {
  const auto is_here = [&](const auto& mark) {
    return std::ranges::binary_search(versions, mark.first);
  };
  std::erase_if(pinned_until_, is_here);
  if (is_real_folder(folder.marks())) {
    for (const auto& name : names_in(folder.marks())) {
      if (name.starts_with("pin.") && name.ends_with(".json"))
        note_pin(json_at(folder, folder.marks() / name), pinned_until_);
    }
  }
  for (const auto& [version, metrics] : read_marks(folder).metrics)
    metrics_[version].update(metrics, true);
  const auto is_gone = [&](const auto& mark) {
    return !is_here(mark) && !is_in_bucket(mark.first);
  };
  std::erase_if(pinned_until_, is_gone);
  std::erase_if(metrics_, is_gone);
}

void BucketMarks::give_to(const RunPaths& folder, Version version) const {
  if (!metrics_.contains(version) && !pinned_until_.contains(version)) return;
  Marks own = read_marks(folder);
  if (const auto found = metrics_.find(version); found != metrics_.end()) {
    const Json& known = own.metrics.try_emplace(version, Json::object()).first->second;
    Json all = found->second;
    all.update(known, true);  // The folder's own values win, at any depth.
    if (encode(all) != encode(known)) add_metrics(folder, version, all);
  }
  if (const auto found = pinned_until_.find(version); found != pinned_until_.end()) {
    const double seconds = found->second - wall_seconds();
    if (seconds > 0 && !own.pinned.contains(version))
      pin_version(folder, fmt::format("pulled-{}", version), version, seconds);
  }
}

Marks BucketMarks::now() const {
  Marks marks;
  marks.metrics = metrics_;
  for (const auto& [version, until] : pinned_until_) {
    if (until > wall_seconds()) marks.pinned.insert(version);
  }
  return marks;
}

}  // namespace shardkeep
