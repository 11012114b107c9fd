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
  }
}

std::string transfer_fingerprint(const Transfer& transfer) {
  return fmt::format("budget {}, block {}, hints {}, timeout {}, writer {}", transfer.budget_bytes,
                     transfer.block_bytes, transfer.hints, transfer.timeout_seconds,
                     static_cast<int>(transfer.writer));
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
  comm.run_phase(direction == Direction::save ? "save: plan" : "restore: plan", [&] {
    planner.emplace(layouts,
                    PlanRequest{direction, comm.rank(), comm.size(), block_bytes,
                                scratch.round_bytes(direction, block_bytes), files, whole});
  });
  const auto starts = comm.all_gather(std::vector(1, planner->starts()));
  return std::move(*planner).rounds(starts);
}

}  // namespace shardkeep
