#include "store/local/slot_source.hpp"

#include <cstring>
#include <numeric>

#include "base/text.hpp"
#include "comm/messages.hpp"

namespace shardkeep {

/// All blocks, each at its number times the block size. A read must stay within one.
class SlotSource::Blocks final : public Blob {
 public:
  explicit Blocks(const SlotSource& source) : source_(source) {}

  [[nodiscard]] std::int64_t size() override {
    return std::ssize(source_.holders_) * source_.info().block_bytes;
  }
  void read(std::int64_t offset, std::span<std::byte> out) override { read_to_check(offset, out); }
  std::span<const std::byte> read_to_check(std::int64_t offset, std::span<std::byte> out) override {
    const auto block = offset / source_.info().block_bytes;
    const auto start = offset % source_.info().block_bytes;
    const auto end = start + std::ssize(out);
    if (const auto found = source_.here_.find(block);
        found != source_.here_.end() && end <= found->second.entry.bytes) {
      try {
        return found->second.slot->read_to_check(found->second.entry.offset + start, out);
      } catch (const Error& error) {
        throw Error(ErrorKind::damaged, error.cause(), error.site());  // Another copy may do.
      }
    }
    const auto found = source_.arrived_.find(block);
    if (found == source_.arrived_.end() || end > std::ssize(found->second))
      fail(ErrorKind::damaged, "no host has its bytes");
    std::memcpy(out.data(), &found->second[start], out.size());
    return out;
  }
  [[nodiscard]] Traits traits() const override { return {}; }
  [[nodiscard]] bool is_cached(std::int64_t /*offset*/) override { return true; }

 private:
  const SlotSource& source_;
};

void warn_of_slots(Comm& comm, std::vector<std::string> problems, const Log& log) {
  for (std::string& problem : problems) problem.insert(0, fmt::format("rank {}: ", comm.rank()));
  problems = comm.gather(std::move(problems));
  if (!problems.empty()) log.warning("slots are DAMAGED, and passed over:{}", bullets(problems));
}

SlotSource::SlotSource(Comm& comm, const FailureGroups& groups, const LocalLabel& label,
                       std::vector<SealedSlot> slots, bool check, const Log& log)
    : groups_(groups),
      group_(groups.group_of(comm.rank())),
      leads_group_(group_ >= 0 && groups.member(group_, 0) == comm.rank()),
      slots_(std::move(slots)),
      blob_(std::make_shared<Blocks>(*this)) {
  std::vector<std::string> problems;
  read_indexes(comm, check, problems);
  FirstError described;
  described.attempt([&] { share_description(comm, label, problems); });
  warn_of_slots(comm, std::move(problems), log);
  if (described.get()) throw Error(*described.get());
  share_holders(comm);
}

void SlotSource::read_indexes(Comm& comm, bool check, std::vector<std::string>& problems) {
  std::vector<std::pair<int, std::int64_t>> damaged;  // By group and block.
  comm.run_phase("restore: read the slots", [&] {
    Buffer room;
    for (const SealedSlot& slot : slots_) {
      FirstError problem;
      std::vector<SlotEntry> index;
      problem.attempt([&] { index = slot.index(); });
      // The members of a group share the work, and the complaints.
      const bool in_charge = groups_.member(group_, slot.seal().rank) == comm.rank();
      for (const SlotEntry& entry : index) {
        here_[entry.block] = {&slot, entry};
        try {
          if (check && in_charge) slot.check(entry, room);
        } catch (const Error&) {
          problem.keep_current();
          damaged.emplace_back(group_, entry.block);
        }
      }
      if (in_charge && problem.get()) problems.emplace_back(problem.get()->what());
    }
  });
  if (!check) return;
  for (const auto& [group, block] : comm.all_gather(std::move(damaged))) {
    if (group == group_) here_.erase(block);
  }
}

void SlotSource::share_description(Comm& comm, const LocalLabel& label,
                                   std::vector<std::string>& problems) {
  std::vector<std::string> found;
  for (const SealedSlot& slot : slots_) {
    try {
      if (leads_group_ && slot.seal().rank == 0) found.push_back(slot.description());
    } catch (...) {
      problems.emplace_back(current_error().what());
    }
  }
  found = comm.gather(std::move(found));
  description_ = comm.from_root("restore: describe the local save", [&] {
    if (found.empty()) fail(ErrorKind::damaged, "no host has the slot of rank 0 whole");
    return Description::parse(found[0]);
  });
  Manifest& manifest = description_.manifest;
  manifest.version = manifest.parent = label.parent;
  manifest.id = label.id;
  manifest.step = label.step;
  manifest.ranks = label.ranks;
  manifest.time_seconds = label.time_seconds;
}

void SlotSource::share_holders(Comm& comm) {
  std::vector<std::pair<int, std::vector<std::int64_t>>> held;
  if (leads_group_) {
    auto& blocks = held.emplace_back(group_, std::vector<std::int64_t>()).second;
    for (const auto& [block, stored] : here_) blocks.push_back(block);
  }
  held = comm.gather(std::move(held));
  std::tie(holders_, least_copies_) = comm.from_root("restore: find the blocks", [&] {
    std::vector<int> holders(description_.blocks(), -1);
    std::vector<int> copies(holders.size());
    for (const auto& [group, blocks] : held) {
      // Neighbours come from different copies, so that those share the sending.
      for (const auto block : blocks) {
        if (block >= std::ssize(copies)) fail(ErrorKind::damaged, "a slot has a block too many");
        if (block % ++copies[block] == 0) holders[block] = group;
      }
    }
    return std::pair{std::move(holders), copies.empty() ? 1 : std::ranges::min(copies)};
  });
}

int SlotSource::server_of(std::int64_t block) const {
  // Which group has a block goes by the remainder of its number, so that must not choose here too.
  return holders_[block] < 0 ? -1 : groups_.member(holders_[block], block / 8);
}

std::vector<Checksums> SlotSource::checksums(std::span<const int> tensors) {
  std::vector<Checksums> tables;
  for (const int tensor : tensors) {
    const auto table =
        tensor < 0 ? std::span<const std::uint64_t>() : description_.checksums_of(tensor);
    tables.emplace_back(table.begin(), table.end());
  }
  return tables;
}

ErrorSite SlotSource::site_of(int tensor) const {
  return {.tensor = info().tensors[tensor].key.text()};
}

void SlotSource::expect(Comm& comm, const std::vector<Round>& rounds,
                        std::span<const int> tensors) {
  std::vector<std::string> outgoing(comm.size());
  comm.run_phase("restore: ask for blocks", [&] {
    asked_.clear();
    std::int64_t most_bytes = 0;
    for (int round = 0; round < std::ssize(rounds); ++round) {
      std::int64_t bytes = 0;
      for (const OwnedBlock& owned : rounds[round].owned) {
        const auto block = number_of(tensors[owned.tensor], owned.bytes.begin);
        if (here_.contains(block) || server_of(block) < 0) continue;
        asked_.push_back({round, block, comm.rank(), owned.bytes.size()});
        bytes += owned.bytes.size();
      }
      most_bytes = std::max(most_bytes, bytes);
    }
    std::ranges::sort(asked_);
    for (const Request& request : asked_) wire::append(outgoing[server_of(request.block)], request);
    const auto staging_bytes = 3 * info().block_bytes;
    const auto memory = memory_.get(staging_bytes + most_bytes);
    staging_ = memory.first(staging_bytes);
    arrivals_ = memory.subspan(staging_bytes);
  });
  served_ = wire::unpack_all<Request>(comm.all_to_all(outgoing));
  std::ranges::sort(served_);
}

void SlotSource::start_round(Comm& comm, int round) {
  arrived_.clear();
  ExchangeBuffer incoming;
  auto room = arrivals_;
  for (const Request& request : std::ranges::equal_range(asked_, round, {}, &Request::round)) {
    incoming.messages.push_back({server_of(request.block), request.bytes, room.data()});
    arrived_[request.block] = room.first(request.bytes);
    room = room.subspan(request.bytes);
  }
  const auto due = std::ranges::equal_range(served_, round, {}, &Request::round);
  ExchangeBuffer outgoing;
  for (const Request& request : due) outgoing.messages.push_back({request.reader, request.bytes});
  outgoing.staging = staging_;
  outgoing.copy = [&](std::size_t message, std::span<std::byte> staged) {
    try {
      blob_->read(due[static_cast<std::ptrdiff_t>(message)].block * info().block_bytes, staged);
    } catch (const Error&) {
      std::ranges::fill(staged, std::byte{});  // The reader's check finds that.
    }
  };
  exchange(comm, outgoing, incoming, [] {});
}

}  // namespace shardkeep
