#include "catalog/local_lineage.hpp"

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

std::string LocalLineage::objection(const LocalLabel& save) const {
  const History& history = writer_.history();
  if (is_current(save)) return {};
  if (save.sequence != history.sequence || save.parent_id != history.current_id)
    return fmt::format("version {} has become current since", history.current);
  if (save.branch != branch_ && !ancestors_.contains(save.id))
    return "a later job went on without it";
  const auto crashes = crashes_.find(save.origin);
  if (crashes == crashes_.end() || crashes->second < max_crashes) return {};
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
  if (std::exchange(has_gone_on_, true)) return;
  branch_ = random_id();
  ancestors_.clear();
  for (const LocalLabel& save : start_) ancestors_.insert(save.id);
  std::erase_if(crashes_, [&](const auto& entry) {
    return std::ranges::count(start_, entry.first, &LocalLabel::origin) == 0;
  });
  store();
}

void LocalLineage::note_clean_end() {
  if (!start_.empty() && crashes_.erase(start_[0].origin) > 0) store();
}

LocalLabel LocalLineage::next_label(std::int64_t step, int ranks) {
  const History& history = writer_.history();
  LocalLabel label{.id = random_id(),
                   .branch = branch_,
                   .origin = std::exchange(inherited_origin_, {}),
                   .serial = ++serial_,
                   .sequence = history.sequence,
                   .parent = history.current,
                   .parent_id = history.current_id,
                   .step = step,
                   .ranks = ranks,
                   .time_seconds = wall_seconds()};
  if (label.origin.empty()) label.origin = label.id;
  return label;
}

void LocalLineage::store() try {
  const Json members{{"branch", branch_}, {"ancestors", ancestors_}, {"crashes", crashes_}};
  writer_.lock().replace(writer_.paths().local_lineage(), seal(members_text(members)));
  sync_folder(writer_.paths().root());
} catch (const Error& error) {
  log_.warning("the next job may ignore this one's local saves: {}", error.what());
}

}  // namespace shardkeep
