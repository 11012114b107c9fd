#include "catalog/local_lineage.hpp"

#include "base/folder.hpp"
#include "base/hash.hpp"
#include "catalog/document.hpp"

namespace shardkeep {

LocalLineage::LocalLineage(const RunWriter& writer, Log log)
    : writer_(writer), log_(std::move(log)) {
  const fs::path path = writer.paths().local_lineage();
  try {
    const auto text = read_file(path, 1 << 20);
    if (!text) return;
    read_document(*text, [&](const Json& stored) {
      stored.at("crashes").get_to(crashes_);
      stored.at("ancestors").get_to(ancestors_);
      stored.at("branch").get_to(branch_);
    });
  } catch (...) {
    log_.warning("earlier local saves are ignored: {}", current_error({.path = path}).what());
  }
}

bool descends(const LocalLabel& save, const History& history) {
  if (save.sequence == history.sequence) return save.parent_id == history.current_id;
  return save.sequence + 1 == history.sequence && save.pending_id == history.current_id;
}

std::string LocalLineage::objection(const LocalLabel& save) const {
  if (is_current(save)) return {};
  if (!descends(save, writer_.history()))
    return fmt::format("version {} has become current since", writer_.history().current);
  if (branch_.empty()) return "without local.json, no one knows whether a later job has gone on";
  if (save.branch != branch_ && !ancestors_.contains(save.id))
    return "a later job went on without it";
  const auto crashes = crashes_.find(save.origin);
  const int under_way = save.origin == attempted_ && !has_gone_on_ ? 1 : 0;  // This job's resume.
  if (crashes == crashes_.end() || crashes->second - under_way < max_crashes) return {};
  return fmt::format("it may be poisoned, since {} resumes from it have led to no newer save",
                     crashes->second);
}

void LocalLineage::note_attempt(const LocalLabel& save) {
  if (is_current(save)) return;
  if (std::exchange(attempted_, save.origin) == save.origin && !has_gone_on_) return;
  ++crashes_[save.origin];
  store();
}

void LocalLineage::start_from(std::span<const LocalLabel> saves, bool replace) {
  start_.assign(saves.begin(), saves.end());
  has_gone_on_ = false;
  serial_ = saves.empty() ? 0 : saves[0].serial;
  inherited_origin_ = replace ? saves[0].origin : "";
}

void LocalLineage::go_on() {
  if (std::exchange(has_gone_on_, true)) {
    constexpr double retry_seconds = 60;
    if (!since_failure_ || since_failure_->seconds() < retry_seconds) return;
    since_failure_ = store() ? std::nullopt : std::optional(Stopwatch());
    return;
  }
  branch_ = random_id();
  ancestors_.clear();
  for (const LocalLabel& save : start_) ancestors_.insert(save.id);
  std::erase_if(crashes_, [&](const auto& entry) {
    return std::ranges::count(start_, entry.first, &LocalLabel::origin) == 0;
  });
  since_failure_ = store() ? std::nullopt : std::optional(Stopwatch());
  if (!since_failure_) return;
  // Without the file no local save counts, and removing it works on a full disk too.
  std::error_code ignored;
  writer_.lock().require_still_ours();
  fs::remove(writer_.paths().local_lineage(), ignored);
}

void LocalLineage::note_clean_end() {
  if (!start_.empty() && crashes_.erase(start_[0].origin) > 0) store();
}

LocalLabel LocalLineage::next_label(const VersionInfo& save, const LocalLabel* pending) {
  LocalLabel label;
  if (pending != nullptr) {
    label = *pending;
    label.pending_id = pending->id;
  } else {
    label.sequence = writer_.history().sequence;
    label.parent = writer_.history().current;
    label.parent_id = writer_.history().current_id;
  }
  label.id = save.id;
  label.branch = branch_;
  label.origin = inherited_origin_.empty() ? label.id : std::exchange(inherited_origin_, {});
  label.serial = ++serial_;
  label.step = save.step;
  label.ranks = save.ranks;
  label.time_seconds = wall_seconds();
  return label;
}

bool LocalLineage::store() try {
  const Json members{{"branch", branch_}, {"ancestors", ancestors_}, {"crashes", crashes_}};
  writer_.lock().replace(writer_.paths().local_lineage(), seal(members_text(members)));
  sync_folder(writer_.paths().root());
  return true;
} catch (const Error& error) {
  log_.warning("the next job may ignore this one's local saves: {}", error.what());
  return false;
}

}  // namespace shardkeep
