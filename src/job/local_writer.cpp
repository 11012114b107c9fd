#include "job/local_writer.hpp"

#include "engine/write.hpp"
#include "policy/launcher.hpp"

namespace shardkeep {

LocalWriter::LocalWriter(Context& context, OpenRun& run, LocalSaves& saves)
    : context_(context),
      run_(run),
      saves_(saves),
      on_(context.options.local.every_steps > 0),
      scratch_(context.scratch.budget_bytes()) {
  if (!on_) return;
  comm_.emplace(context.comm.handle(), context.options.transfer.timeout_seconds,
                context.options.log.level);
  const LocalTier& tier = *saves.tier();
  if (tier.problem()) {
    give_up(tier.problem()->what());
  } else if (tier.reach() <= context.options.local.copies) {
    context.log.info("local saves get {} of {} copies, for lack of hosts with folders of their own",
                     tier.reach() - 1, context.options.local.copies);
  }
}

void LocalWriter::give_up(const std::string& why) {
  on_ = false;
  context_.log.warning("this job goes on without local saves: {}", why);
}

bool LocalWriter::reserve(SaveOrder& order) {
  if (on_ && !order.lazy.members().empty()) give_up("they cannot hold a PartitionStore");
  if (!on_) return false;
  // The first slot takes the place of other jobs' slots, which must not be a successor's.
  if (slots_ == nullptr)
    context_.comm.on_root("local save: reserve",
                          [&] { run_.writer()->lock().require_not_displaced(); });
  if (planned_ != order.plan) {
    planned_.reset();
    whole_blocks_.reset();
    into_slot_ = without_runs(context_.comm, order.plan, scratch_);
    plan_ = SlotPlan::of(*into_slot_, context_.comm.rank());
    planned_ = order.plan;
  }
  try {
    slots_ = &saves_.tier()->reserve(context_.comm, plan_->bytes);
  } catch (const Error& error) {
    give_up(error.what());
    saves_.tier()->prune();
  }
  if (on_) order.plan = into_slot_;
  return on_;
}

void LocalWriter::start_version(const SaveOrder& order) {
  if (saves_.tier() == nullptr) return;
  if (saves_.stats() != nullptr) saves_.stats()->start_file();
  if (!order.in_slot) expand_stats(context_.comm);
}

void LocalWriter::expand_stats(Comm& comm) {
  comm.on_root("save: read the stats of local saves", [&] {
    UnsavedStats& stats = run_.writer()->stats();
    stats.assign(saves_.stats()->expand(stats.lines()));
  });
}

void LocalWriter::capture(SaveOperation& save) {
  SaveOrder& order = save.order();
  comm_->run_phase("save: capture", [&] {
    if (save.in_background()) return save.finish_capture();
    plan_->capture.redirect(order.tiles, slots_->own.memory());
    for (const auto which : {Capture::Which::unwatched, Capture::Which::others})
      plan_->capture.copy(order.tiles, slots_->own.memory(), which);
  });
  stop_if_orphaned();
  order.manifest.values = gather_values(*comm_, std::move(order.values));
}

Description LocalWriter::describe(const SaveOrder& order) {
  const SavePlan& plan = *order.plan;
  Description description{.manifest = order.manifest,
                          .components = {plan.components.begin(), plan.components.end()},
                          .carries_components = context_.options.carry_components,
                          .due = {order.is_version, order.manifest.snapshot, order.waited_seconds}};
  description.list_tensors(plan.layouts, plan.twins);
  if (order.beside_version) description.due = {true, pending_.due.snapshot, order.waited_seconds};
  if (!comm_->is_root()) return description;
  if (order.beside_version) {
    description.stats = pending_.stats + saves_.stats()->shorten(order.later_stats);
    description.pending_stats_bytes = std::ssize(pending_.stats);
  } else {
    description.stats = saves_.stats()->shorten(run_.writer()->stats().lines());
    if (!order.is_version) run_.writer()->stats().assign(description.stats);
  }
  return description;
}

void LocalWriter::seal(SaveOperation& save) {
  capture(save);
  Comm& comm = *comm_;
  SaveOrder& order = save.order();
  LocalLabel label;
  Description description;
  comm.run_phase("save: fence", [&] {
    if (save.in_background()) save.require_fence();
    description = describe(order);
    if (!comm.is_root()) return;
    label = saves_.lineage()->next_label(order.manifest.step, comm.size(),
                                         order.beside_version ? &pending_.label : nullptr);
  });
  label = comm.broadcast(std::move(label));
  if (order.is_version) pending_ = {label, description.due, description.stats};
  SlotSink sink(comm, *slots_, plan_->append_offset, label, std::move(description));
  try {
    write_blocks(comm, *order.plan, order.tiles, scratch_, sink);
    saves_.tier()->note_sealed(label.id);
    order.manifest.id = label.id;
    const SaveCost cost = save.cost();
    const auto news =
        fmt::format("step {} is a local save after {:.2f} s, with a stall of {:.3f} s", label.step,
                    cost.seconds, cost.stall_seconds);
    if (std::exchange(has_sealed_, true)) {
      context_.log.debug("{}", news);
    } else {
      context_.log.info("{}; the next ones are logged at the level debug", news);
    }
  } catch (const Error& error) {
    if (!sink.is_filled()) throw;
    give_up(error.what());
  }
  if (order.is_version) {
    expand_stats(comm);
    read_from_slot(order, sink.index());
  }
  if (on_) save.note_sealed();
}

void LocalWriter::read_from_slot(SaveOrder& order, const std::vector<SlotEntry>& index) {
  const SavePlan& plan = *into_slot_;
  LocalTiles tiles(std::vector<std::shared_ptr<Piece>>(plan.layouts.size()));
  WholeBlocks whole;
  auto entry = index.begin();
  for (const Round& round : plan.rounds) {
    for (const OwnedBlock& block : round.owned) {
      tiles.redirect({block.tensor, {}, block.bytes}, &slots_->own.memory()[entry++->offset]);
      whole.mine.push_back({block.tensor, block.bytes.begin / plan.block_bytes});
    }
  }
  if (!whole_blocks_) {
    BlockHolders holders(plan.layouts, Direction::save, comm_->size(), plan.block_bytes);
    whole.holder_of = [&](BlockId block) { return holders.choose(block).rank; };
    whole_blocks_ = std::make_shared<SavePlan>(with_whole_blocks(*comm_, plan, whole, scratch_));
  }
  order.plan = whole_blocks_;
  order.live_tiles = std::exchange(order.tiles, std::move(tiles));
}

void LocalWriter::tidy(bool after_commit) {
  if (after_commit && saves_.stats() != nullptr) saves_.stats()->remove_earlier_files();
  // Until a slot is reserved, no one has said which of an earlier job's saves to keep.
  if (on_ || saves_.tier() == nullptr || (!after_commit && slots_ == nullptr)) return;
  if (after_commit) saves_.tier()->keep({});
  saves_.tier()->prune();
}

}  // namespace shardkeep
