#include "job/saver.hpp"

#include "base/wire.hpp"
#include "engine/carry.hpp"
#include "engine/checksums.hpp"
#include "engine/restore.hpp"
#include "engine/write.hpp"
#include "plot/plot.hpp"
#include "store/hdf5/gate.hpp"

namespace shardkeep {

Saver::Saver(MPI_Comm comm, const Options& options, RunWriter* writer, Mirror* mirror,
             Scratch& scratch, Log log)
    : comm_(comm, options.transfer.timeout_seconds),
      options_(options),
      writer_(writer),
      mirror_(mirror),
      scratch_(scratch),
      log_(std::move(log)),
      borrower_(log_) {
  if (options.plots && !can_plot())
    log_.warning("no plots: this shardkeep was built without PLplot");
}

Version Saver::run(SaveOrder& order, const SaveStages& stages) {
  const Stopwatch stopwatch;
  if (stages.before_start) comm_.run_phase("save: capture", stages.before_start);
  Manifest& manifest = order.manifest;
  stop_if_orphaned();
  comm_.timeout().set_phase("save: compare values");
  manifest.values = gather_values(comm_, order.values);
  const auto [version, folder] =
      wire::unpack<std::pair<Version, std::string>>(comm_.from_root("save: claim", [&] {
        writer_->claim(manifest);
        return wire::pack(manifest.version,
                          writer_->paths().version(manifest.version, Stage::partial).string());
      }));
  try {
    write_and_commit(order, folder, stages);
  } catch (const Error&) {
    comm_.on_root("save: discard", [&] { writer_->discard(version); });
    throw;
  }
  committed_ = version;
  log_.info("saved step {} as version {} in {:.2f} s", manifest.step, version, stopwatch.seconds());
  if (manifest.snapshot.empty()) announce();  // Or the bucket would get it without its snapshot.

  try {
    comm_.run_phase("save: hook", [&] {
      if (options_.hooks.on_commit) options_.hooks.on_commit(version, manifest.step);
    });
    comm_.on_root("save: snapshot", [&] {
      if (writer_->make_due_snapshots()) announce();
    });
    comm_.on_root("save: prune", [&] { writer_->prune(options_.keep); });
  } catch (const Error& error) {
    announce();
    throw Error(error.kind(),
                fmt::format("{}; version {} itself is committed", error.cause(), version),
                error.site());
  }
  last_seconds_ = stopwatch.seconds();
  return version;
}

std::optional<FileSet> Saver::borrow(SaveOrder& order, const fs::path& folder) {
  if (!options_.incremental.enabled) return std::nullopt;
  const SavePlan& plan = *order.plan;
  const auto parent =
      share_version(comm_, "save: find the parent", [&]() -> std::optional<Located> {
        if (!writer_->holds_current()) return std::nullopt;
        try {
          Located current = writer_->catalog().locate({});
          if (current.manifest.block_bytes == plan.block_bytes &&
              current.manifest.increments + 1 < options_.incremental.full_every) {
            return current;
          }
        } catch (const Error& error) {
          log_.warning("everything is written afresh: {}", error.what());
        }
        return std::nullopt;
      });
  if (!parent) return std::nullopt;
  const auto digests = digests_of(comm_, plan, order.tiles, scratch_);
  const auto borrowed = borrower_.borrow(comm_, plan, digests, *parent, folder, order.manifest);
  if (!order.manifest.files.empty()) order.manifest.increments = parent->info().increments + 1;
  return arrange_files(plan.layouts, plan.twins, borrowed, options_.transfer);
}

void Saver::write_and_commit(SaveOrder& order, const fs::path& folder, const SaveStages& stages) {
  const auto partly_borrowed = borrow(order, folder);
  const FileSet& files = partly_borrowed ? *partly_borrowed : order.plan->files;
  {
    const auto gate = hdf5::pass_gate(comm_);
    write_tensors(
        comm_, {*order.plan, files, order.tiles, folder, options_.transfer, stages.on_rounds_done},
        scratch_, order.manifest);
  }
  if (stages.before_commit) comm_.run_phase("save: fence", stages.before_commit);
  stop_if_orphaned();
  comm_.on_root("save: commit", [&] {
    if ((options_.carry_components || !order.unchanged.empty()) && writer_->catalog().has_saved()) {
      const auto carried = [&](const std::string& name) {
        return order.unchanged.contains(name) ||
               (options_.carry_components && !order.plan->components.contains(name));
      };
      carry_components(writer_->catalog().locate({}), carried, folder, order.manifest);
    }
    writer_->commit(order.manifest);
  });
}

void Saver::announce() {
  if (writer_ != nullptr && mirror_ != nullptr) mirror_->follow(writer_->catalog());
  if (writer_ == nullptr || !options_.plots || !can_plot()) return;
  plotter_.give([paths = writer_->paths(), history = writer_->history(), log = log_] {
    try {
      plot_stats(parse_stats(stats_up_to(paths, history.current, history.abandoned)),
                 paths.plots());
    } catch (const std::exception& error) {
      log.warning("the plots are out of date: {}", error.what());
    }
  });
}

}  // namespace shardkeep
