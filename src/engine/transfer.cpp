#include "engine/transfer.hpp"

#include <fmt/ranges.h>

#include <bit>

#include "base/text.hpp"
#include "catalog/manifest.hpp"

namespace shardkeep {
namespace {

constexpr std::int64_t min_budget_blocks = 16;
/// A save has two rounds under way. Those of a restore are small, and stay in the processor's
/// cache.
constexpr std::int64_t max_save_round_bytes = 16 << 20;
constexpr std::int64_t max_restore_round_bytes = 4 << 20;

/// Collective. Tells the owners of blocks which rows this rank has, and returns what it is told.
std::vector<HeldRows> exchange_rows(Comm& comm, std::span<const TensorLayout> layouts,
                                    const Planner& planner) {
  std::vector<std::string> outgoing(comm.size());
  std::vector<std::size_t> sizes(comm.size());  // Strings that double would take twice the room.
  for (const auto& [held, owner] : planner.held_rows())
    sizes[owner] +=
        2 * sizeof held + 4 * held.local.size() / layouts[held.tensor].facts.row_bytes();
  for (std::size_t owner = 0; owner < sizes.size(); ++owner) outgoing[owner].reserve(sizes[owner]);
  for (auto [held, owner] : planner.held_rows()) {
    list_rows(layouts[held.tensor], held);
    wire::append(outgoing[owner], held);
  }
  const std::string told = comm.all_to_all(std::exchange(outgoing, {}));
  return wire::unpack_all<HeldRows>(told);
}

void attach_rows(std::span<const TensorLayout> layouts, std::vector<HeldRows> told,
                 Direction direction, std::vector<Round>& rounds) {
  std::map<std::pair<int, Range>, std::vector<HeldRows>> by_block;
  for (HeldRows& held : told) {
    auto& holders = by_block[{held.tensor, held.block}];
    holders.push_back(std::move(held));
  }
  for (Round& round : rounds) {
    for (OwnedBlock& block : round.owned) {
      const TensorLayout& layout = layouts[block.tensor];
      if (!layout.is_by_id()) continue;
      block.by_id = std::make_shared<BlockRows>(join_rows(
          layout, block.bytes, std::move(by_block[{block.tensor, block.bytes}]), direction));
    }
    if (direction == Direction::save) continue;
    std::erase_if(round.owned,
                  [](const OwnedBlock& one) { return one.by_id && one.by_id->holders.empty(); });
  }
}

}  // namespace

void check_transfer(const Transfer& transfer) {
  const auto block = transfer.block_bytes;
  if (block < min_block_bytes || block > max_block_bytes ||
      !std::has_single_bit(static_cast<std::uint64_t>(block))) {
    fail(ErrorKind::misuse, "block_bytes must be a power of two from {} to {}, and is {}",
         min_block_bytes, max_block_bytes, block);
  }
  if (transfer.budget_bytes < min_budget_blocks * block) {
    fail(ErrorKind::misuse, "budget_bytes must be at least {} blocks, which is {}, and is {}",
         min_budget_blocks, min_budget_blocks * block, transfer.budget_bytes);
  }
  if (!(transfer.timeout_seconds > 0)) fail(ErrorKind::misuse, "timeout_seconds must be positive");
  for (const auto& [key, value] : transfer.hints) {
    if (key.empty() || value.empty() || key.size() >= MPI_MAX_INFO_KEY ||
        value.size() >= MPI_MAX_INFO_VAL) {
      fail(ErrorKind::misuse, "the hint {:?}={:?} is empty or too long for MPI", key, value);
    }
    // Open MPI divides by these, and takes -1 for its own choice.
    if (const auto number = parse_integer(value).value_or(0);
        (key == "cb_nodes" || key == "cb_buffer_size") && number != -1 &&
        (number < 1 || number > std::numeric_limits<int>::max())) {
      fail(ErrorKind::misuse, "the hint {} must be a positive integer below 2^31, and is {:?}", key,
           value);
    }
  }
}

std::string transfer_fingerprint(const Transfer& transfer) {
  return fmt::format(
      "budget {}, block {}, hints {}, timeout {}, writer {}, read back {}", transfer.budget_bytes,
      transfer.block_bytes, transfer.hints, transfer.timeout_seconds,
      transfer.writer == Writer::direct ? "direct" : "collective", transfer.read_back_all);
}

Grain grain_of(const FileSystemProfile& profile, const Transfer& transfer) {
  Grain grain{profile.page_bytes, profile.unit_bytes, direct_alignment};
  if (const auto hint = transfer.hints.find("striping_unit"); hint != transfer.hints.end()) {
    const auto stripe_bytes = parse_integer(hint->second).value_or(0);
    grain.alignment_bytes =
        round_up(std::clamp(stripe_bytes, direct_alignment, max_block_bytes), direct_alignment);
    if (profile.kind == FileSystemKind::lustre) grain.unit_bytes = grain.alignment_bytes;
  } else if (!profile.is_shared()) {
    // A disk works in units larger than a page, and takes writes that straddle them more slowly.
    grain.alignment_bytes = std::max(direct_alignment, transfer.block_bytes / 8);
  }
  return grain;
}

std::int64_t Scratch::round_bytes(Direction direction, std::int64_t block_bytes) const {
  // The rest of the budget is for staging, reading ahead, the plan, and MPI-IO's own buffers.
  return std::max(block_bytes, std::min(budget_bytes_ / 8, direction == Direction::save
                                                               ? max_save_round_bytes
                                                               : max_restore_round_bytes));
}

std::vector<Round> plan_rounds(Comm& comm, std::span<const TensorLayout> layouts,
                               Direction direction, std::int64_t block_bytes,
                               const Scratch& scratch, const FileMap* files,
                               const WholeBlocks* whole) {
  std::optional<Planner> planner;
  const std::string_view phase = direction == Direction::save ? "save: plan" : "restore: plan";
  comm.run_phase(phase, [&] {
    planner.emplace(layouts,
                    PlanRequest{direction, comm.rank(), comm.size(), block_bytes,
                                scratch.round_bytes(direction, block_bytes), files, whole});
  });
  const auto starts = comm.all_gather(std::vector(1, planner->starts()));
  if (std::ranges::none_of(layouts, &TensorLayout::is_by_id))
    return std::move(*planner).rounds(starts);
  auto told = exchange_rows(comm, layouts, *planner);
  auto rounds = std::move(*planner).rounds(starts);
  comm.run_phase(phase, [&] { attach_rows(layouts, std::move(told), direction, rounds); });
  return rounds;
}

}  // namespace shardkeep
