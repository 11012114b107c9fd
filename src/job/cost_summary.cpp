#include "job/cost_summary.hpp"

#include "base/text.hpp"

namespace shardkeep {

void CostSummary::add(Save& save) {
  const SaveCost cost = save.cost();
  Saves& saves = save.due.now ? versions_ : local_saves_;
  saves.stall_seconds += cost.stall_seconds;
  if (save.due.now ? save.outcome().version > 0 : save.outcome().is_stored) {
    ++saves.count;
    if (save.due.now) written_bytes_ += cost.written_bytes;
  }
  is_told_ = false;
}

void CostSummary::tell(const Log& log) {
  if (std::exchange(is_told_, true)) return;
  std::string parts = fmt::format("{:.2f} s for {}", versions_.stall_seconds,
                                  count_text(versions_.count, "version"));
  if (written_bytes_ > 0) parts += fmt::format(" ({})", size_text(written_bytes_));
  if (local_saves_.stall_seconds > 0) {
    parts += fmt::format(", {:.2f} s for {}", local_saves_.stall_seconds,
                         count_text(local_saves_.count, "local save"));
  }
  if (restore_seconds_ > 0) parts += fmt::format(", {:.2f} s to restore", restore_seconds_);
  if (mirror_seconds_ > 0) parts += fmt::format(", {:.2f} s for the mirror", mirror_seconds_);
  const double lost =
      versions_.stall_seconds + local_saves_.stall_seconds + restore_seconds_ + mirror_seconds_;
  const double all = since_open_.seconds();
  log.info("checkpoints cost {:.2f} s of {:.1f} s ({:.1f}%): {}", lost, all, 100 * lost / all,
           parts);
}

}  // namespace shardkeep
