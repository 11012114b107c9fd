#include "base/text.hpp"
#include "store/local/local_tier.hpp"

namespace shardkeep {

bool LocalTier::has_any(Comm& comm) {
  const auto counts = [&](const LocalLabel& save) { return lineage_->objection(save).empty(); };
  return comm.broadcast(std::ranges::any_of(slots_.list(comm), counts));
}

bool LocalTier::has_current(Comm& comm) {
  const auto is_it = [&](const LocalLabel& save) { return lineage_->is_current(save); };
  return comm.broadcast(std::ranges::any_of(slots_.list(comm), is_it));
}

std::vector<Candidate> LocalTier::list(Comm& comm, const History& /*history*/) {
  std::vector<LocalLabel> seen = slots_.list(comm);
  skipped_.clear();
  skipped_work_ = false;
  std::pair<Version, std::string> current;
  std::tie(listed_, current) = comm.from_root("restore: list the local saves", [&] {
    const History& history = folder_.writer()->history();
    std::erase_if(seen, [&](const LocalLabel& save) {
      const std::string objection = lineage_->objection(save);
      if (!objection.empty()) note_skipped(save, objection);
      return !objection.empty();
    });
    return std::pair{seen, std::pair{history.current, history.current_id}};
  });
  current_id_ = current.second;
  if (listed_.empty()) tell_skipped();
  std::vector<Candidate> candidates;
  candidates.reserve(listed_.size());
  // Without a version nothing would overwrite a failed attempt, so all is checked before it.
  for (const LocalLabel& save : listed_)
    candidates.push_back({current.first, save.id, this, current.first == 0});
  return candidates;
}

std::shared_ptr<BlockSource> LocalTier::open(Comm& comm, const Candidate& save) {
  auto source =
      slots_.open(comm, *std::ranges::find(listed_, save.selector, &LocalLabel::id), save.check);
  if (source->least_copies() > 0) return source;
  // A version that has carried components numbers its tensors otherwise.
  auto version = save.selector == current_id_ ? folder_.current_version(comm) : nullptr;
  if (!version || version->info().tensors.size() != source->info().tensors.size())
    fail(ErrorKind::damaged, "no host has some of its blocks whole");
  source->stack_on(std::move(version));
  return source;
}

void LocalTier::note_skipped(const LocalLabel& save, const std::string& why) {
  skipped_.push_back(fmt::format("step {}: {}", save.step, why));
  skipped_work_ = skipped_work_ || (lineage_ && descends(save, folder_.writer()->history()));
}

void LocalTier::skip(const std::string& why) {
  note_skipped(listed_.front(), why);
  listed_.erase(listed_.begin());
  if (listed_.empty()) tell_skipped();
}

void LocalTier::tell_skipped() {
  const std::string reasons = fmt::format("{}{}", skipped_.empty() ? "" : ":", bullets(skipped_));
  if (std::exchange(last_told_, reasons) == reasons) return;
  if (skipped_work_) {
    log_.warning("{}{}", listed_.empty() ? "no local save can be used" : "local saves were skipped",
                 reasons);
  } else if (listed_.empty()) {
    log_.info("{}{}",
              skipped_.empty() ? "these hosts have no local save of the run"
                               : "the local saves are out of date",
              reasons);
  }
}

void LocalTier::note_attempt() {
  if (lineage_ && !listed_.empty()) lineage_->note_attempt(listed_.front());
}

std::optional<LocalTier::Unsaved> LocalTier::unsaved_of(const BlockSource& source) const {
  const LocalLabel& label = listed_.front();
  if (label.id == current_id_) return std::nullopt;
  const auto& save = dynamic_cast<const SlotSource&>(source);
  const Description& description = save.description();
  Unsaved unsaved{description.due, description.stats, save.least_copies() < slots_.reach()};
  if (!label.pending_id.empty() && label.pending_id == current_id_) {
    unsaved.due = {.waited_seconds = unsaved.due.waited_seconds};
    unsaved.stats.erase(0, description.pending_stats_bytes);
  }
  return unsaved;
}

std::vector<std::string> LocalTier::diverged_before() const {
  const auto before = folder_.writer()->pruner().summary_of(folder_.writer()->history().current);
  return before ? before->diverged : std::vector<std::string>();
}

void LocalTier::resume_from(Comm& comm, const Found& found) {
  const auto unsaved = unsaved_of(*found.source);
  is_redundant_ = comm.all(!unsaved && !skipped_work_);
  if (lineage_)
    lineage_->start_from(unsaved ? listed_ : std::vector<LocalLabel>(),
                         unsaved && unsaved->lacks_copies);
  slots_.keep(found.candidate.selector);
}

void LocalTier::end_search(Comm& comm, bool has_looked) {
  if (has_looked && !listed_.empty()) return;
  is_redundant_ = comm.all(has_looked && !skipped_work_);
  if (lineage_) lineage_->start_from({}, false);
  slots_.keep({});
}

}  // namespace shardkeep
