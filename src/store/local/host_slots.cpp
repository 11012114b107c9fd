#include "store/local/host_slots.hpp"

#include "base/hash.hpp"
#include "base/process_id.hpp"

namespace shardkeep {

HostSlots::HostSlots(Comm& comm, const fs::path& dir, int copies, const Catalog* run, Log log)
    : copies_(copies), log_(std::move(log)) {
  const auto names = comm.from_root("open: name the slots", [&] {
    return std::vector<std::string>{fs::canonical(run->paths().root()), run->history().run_id,
                                    random_id()};
  });
  job_ = names[2];
  SlotSite site{{}, checksum(host_name())};
  try {
    comm.run_phase("open: find the slots", [&] {
      if (dir.empty()) fail(ErrorKind::misuse, "this rank was given no folder");
      SlotFolder folder(dir, names[0], names[1]);
      folder.use();
      site.folder = folder.identity();
      folder_ = std::move(folder);
    });
  } catch (const Error& error) {
    problem_ = error;
  }
  groups_ = FailureGroups(comm.all_gather(std::vector{site}));
}

std::vector<SealedSlot> HostSlots::sealed(std::vector<std::string>& problems) const {
  return folder_ ? folder_->sealed(problems) : std::vector<SealedSlot>();
}

std::vector<LocalLabel> HostSlots::list(Comm& comm) const {
  using ById = std::map<std::string, LocalLabel>;
  ById mine;
  std::vector<std::string> problems;
  if (folder_ && groups_.member(groups_.group_of(comm.rank()), 0) == comm.rank()) {
    for (const SealedSlot& slot : sealed(problems)) mine[slot.seal().save.id] = slot.seal().save;
  }
  warn_of_slots(comm, std::move(problems), log_);
  std::vector<LocalLabel> saves;
  for (auto& [id, save] :
       comm.reduce(std::move(mine), [](ById& all, ById more) { all.merge(more); }))
    saves.push_back(std::move(save));
  std::ranges::sort(saves, std::greater{},
                    [](const LocalLabel& save) { return std::pair{save.sequence, save.serial}; });
  return saves;
}

std::shared_ptr<SlotSource> HostSlots::open(Comm& comm, const LocalLabel& save, bool check) const {
  std::vector<std::string> told_by_list;
  auto slots = sealed(told_by_list);
  std::erase_if(slots, [&](const SealedSlot& slot) { return slot.seal().save.id != save.id; });
  return std::make_shared<SlotSource>(comm, groups_, save, std::move(slots), check, log_);
}

SlotSet& HostSlots::reserve(Comm& comm, std::int64_t bytes) {
  turn_ = !kept_.empty() && turns_[0].id == kept_ ? 1 : 0;
  auto& [slots, id] = turns_[turn_];
  id.clear();
  comm.run_phase("local save: reserve", [&] {
    despite_wiping([&] { folder_->use(); });
    remove_others();
    if (!slots) {
      const auto slot_of = [&](int rank) {
        return OpenSlot(folder_->slot(job_, rank, turn_), [this] { folder_->use(); });
      };
      auto partners = groups_.partners_of(comm.rank(), copies_);
      std::ranges::sort(partners);
      slots.emplace(slot_of(comm.rank()), std::move(partners));
      for (const int rank : groups_.protected_by(comm.rank(), copies_))
        slots->copies.emplace(rank, slot_of(rank));
    }
    slots->own.open(bytes);
  });
  return *slots;
}

void HostSlots::note_sealed(const std::string& id) {
  kept_ = turns_[turn_].id = id;
  remove_others();
  may_have_others_ = false;
}

void HostSlots::remove_others() try {
  if (!folder_ || !may_have_others_) return;
  folder_->remove_others(job_, kept_);
  folder_->free_predecessors();
} catch (...) {
  log_.debug("old slots are left: {}", current_error().what());
}

void HostSlots::prune() {
  for (auto& [slots, id] : turns_) {
    if (!slots || (!kept_.empty() && id == kept_)) continue;
    slots->own.remove();
    for (auto& [rank, slot] : slots->copies) slot.remove();
    slots.reset();
    id.clear();
  }
  remove_others();
}

void HostSlots::free() {
  kept_.clear();
  prune();
  if (folder_) folder_->free();
}

}  // namespace shardkeep
