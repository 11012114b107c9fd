#include "engine/staging.hpp"

namespace shardkeep {
namespace {

Error changed_before_fence(const TensorKey& key) {
  return {ErrorKind::misuse, "it changed between the save and its fence", {.tensor = key.text()}};
}

}  // namespace

StagingMemory::Place StagingMemory::place(const std::shared_ptr<const SavePlan>& plan,
                                          const std::optional<StagingRoom>& room,
                                          const std::set<std::string>& lazy, int rank,
                                          std::int64_t cap_bytes) {
  if (const std::pair wanted{plan, room.has_value()}; planned_ != wanted) {
    planned_ = {};
    capture_ = room ? Capture(plan->layouts, room->places)
                    : Capture(plan->layouts, plan->rounds, lazy, rank, cap_bytes);
    planned_ = wanted;
  }
  return {&*capture_, room ? room->memory : own_.get_unshared(capture_->bytes())};
}

void StagingMemory::copy_all(std::vector<Declared>& tensors) {
  std::vector<std::pair<std::shared_ptr<Piece>*, std::int64_t>> pieces;
  std::int64_t total = 0;
  for (Declared& tensor : tensors) {
    const auto size = element_bytes(tensor.claim.facts.dtype);
    for (std::size_t i = 0; i < tensor.pieces.size(); ++i)
      total += pieces.emplace_back(&tensor.pieces[i], tensor.claim.regions[i].size() * size).second;
  }
  auto room = own_.get_unshared(total);
  for (const auto& [piece, bytes] : pieces) {
    (*piece)->read(0, room.first(bytes));
    *piece = host_tensor(room.data(), DType::uint8, {bytes}).bytes;
    room = room.subspan(bytes);
  }
}

void Staging::hold(LocalTiles tiles, std::vector<Revision> revisions) {
  tiles_ = std::move(tiles);
  revisions_ = std::move(revisions);
}

void Staging::watch(const std::vector<Declared>& tensors) {
  for (const auto& [claim, pieces, span] : tensors) {
    if (span.space != 0 || span.bytes.empty() || claim.facts.buffer || claim.facts.unwatched)
      continue;
    watched_keys_.push_back(claim.facts.key);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    watched_memory_.emplace_back(reinterpret_cast<std::byte*>(span.bytes.begin), span.bytes.size());
  }
}

void Staging::capture(const std::function<StagingMemory::Place()>& find_place, bool overlap) {
  is_captured_ = awaits_fence_ = true;
  overlap_ = overlap;
  failure_.attempt([&] {
    place_ = find_place();
    const Capture& capture = *place_.capture;
    live_rounds_ = capture.live_rounds();
    // A version counter misses raw writes, fused steps and those through `.data`.
    if (overlap) watch_ = WriteWatch::start(std::move(watched_memory_));
    copies_later_ = watch_ != nullptr;
    reads_unwatched_ = live_rounds_ > 0 && (capture.has_unwatched() || !copies_later_);
    lazy_tensors_ = capture.lazy_tensors();
    capture.redirect(tiles_, place_.memory);
    capture.copy(tiles_, place_.memory, Capture::Which::unwatched);
    if (!copies_later_) capture.copy(tiles_, place_.memory, Capture::Which::others);
    for (const Revision& revision : revisions_) {
      if (overlap && revision.lock_memory) memory_locks_.push_back(revision.lock_memory());
    }
    reads_tensors_ = copies_later_ || live_rounds_ > 0;
  });
  if (failure_.get()) watch_.reset();
}

void Staging::finish_capture() {
  if (const auto& error = failure_.get()) throw Error(*error);
  if (copies_later_) place_.capture->copy(tiles_, place_.memory, Capture::Which::others);
  note_rounds_done(0);
}

void Staging::note_rounds_done(int rounds) {
  if (rounds < live_rounds_) return;
  end_watch();
  const std::scoped_lock lock(mutex_);
  if (std::exchange(reads_tensors_, false)) changed_.notify_all();
}

void Staging::end_watch() {
  if (const auto watch = std::move(watch_)) written_ = watch->first_written();
}

void Staging::wait_until_copied() {
  {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !reads_tensors_; });
  }
  memory_locks_.clear();
}

void Staging::wait_for_training() {
  if (!overlap_) fence();
  if (reads_unwatched_) wait_until_copied();
}

void Staging::fence() {
  wait_until_copied();
  if (awaits_fence()) {
    FirstError objection;
    objection.attempt([&] {
      for (const Revision& revision : revisions_) {
        if (revision.current() != revision.captured) throw changed_before_fence(revision.key);
      }
    });
    give_fence(objection.get());
  }
  if (!is_captured_ || std::exchange(has_let_go_, true)) return;
  revisions_.clear();
  tiles_.drop_pieces(lazy_tensors_);
}

void Staging::miss_fence() {
  if (!awaits_fence()) return;
  give_fence(Error(
      ErrorKind::misuse,
      "fence() was not called; with overlapped capture it must come before each optimizer step"));
}

bool Staging::awaits_fence() {
  const std::scoped_lock lock(mutex_);
  return awaits_fence_;
}

void Staging::give_fence(std::optional<Error> objection) {
  const std::scoped_lock lock(mutex_);
  awaits_fence_ = false;
  objection_ = std::move(objection);
  changed_.notify_all();
}

void Staging::require_fence() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !awaits_fence_; });
  if (objection_) throw Error(*objection_);
  if (written_) throw changed_before_fence(watched_keys_[*written_]);
}

}  // namespace shardkeep
