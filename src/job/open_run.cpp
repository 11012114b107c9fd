#include "job/open_run.hpp"

#include "catalog/retention.hpp"
#include "comm/sharing.hpp"
#include "store/folder/verify.hpp"

namespace shardkeep {

OpenRun::OpenRun(Context& context, const fs::path& folder)
    : options_(context.options), log_(context.log) {
  Comm& comm = context.comm;
  std::optional<RemoteRun> save_to;
  comm.run_phase("open", [&] {
    if (const auto& to = options_.save_to; !to.address.empty()) save_to.emplace(to.address, to.s3);
    if (const auto& from = options_.load_from; !from.address.empty())
      load_from_ = std::make_shared<BucketTier>(RemoteRun(from.address, from.s3), writer_,
                                                options_.carry_components, log_);
  });
  had_saved_ = comm.from_root("open", [&] {
    writer_ = std::make_unique<RunWriter>(
        anchored(folder),
        LockRequest{options_.lock_wait_seconds, options_.lease_seconds, context.batch_job.id,
                    context.batch_job.restart_count},
        log_);
    if (const Provenance& own = options_.provenance;
        !own.model_folder.empty() || !own.imported_from.empty())
      writer_->model_files().fix(own.model_folder);
    if (context.has_local_tier) writer_->model_files().expect_local_saves();
    if (options_.keep.best) writer_->pruner().follow_metric(options_.keep.best->metric);
    if (load_from_) writer_->catch_up(load_from_->catalog());
    const bool has_saved = writer_->catalog().has_saved();
    if (!has_saved) {
      log_.info(
          "{} has no version: this job starts a new run{}", writer_->paths().root().string(),
          fs::exists(writer_->paths().local_lineage()) ? ", unless it finds a local save" : "");
    }
    return has_saved;
  });
  require_shared(comm, folder, writer_ ? &writer_->lock() : nullptr);
  folder_ = std::make_shared<RunFolder>(writer(), load_from_.get(),
                                        shared_profile(comm, RunPaths(folder).writer()),
                                        options_.transfer, log_);
  if (load_from_) add_tier(load_from_);
  if (save_to) mirror_.emplace(comm, std::move(*save_to), options_, context.threads, log_);
  if (options_.plots && !can_plot())
    log_.warning("no plots: this shardkeep was built without PLplot");
  if (context.has_local_tier) local_.emplace(comm, options_.local, *folder_, log_);
}

void OpenRun::prune(Comm& comm) {
  if (keeps_everything(options_.keep)) return;
  const auto survivor = share_version(
      comm, "save: prune", [&] { return writer_->pruner().unverified_survivor(options_.keep); });
  if (survivor) {
    try {
      comm.run_phase("save: verify",
                     [&] { verify_survivor(*survivor, {comm.rank(), comm.size()}); });
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      throw Error(ErrorKind::io, error.cause(), error.site());  // Another save may well work.
    }
  }
  comm.on_root("save: prune", [&] {
    if (survivor) writer_->pruner().note_whole(survivor->manifest);
    const auto pruned = writer_->pruner().prune(options_.keep);
    if (mirror_) mirror_->note_pruned(pruned);
  });
}

void OpenRun::stamp(Manifest& manifest, const std::vector<DeclaredValue>& values) {
  std::map<std::string, std::string> origins;
  for (const DeclaredValue& value : values) {
    if (value.key.name == ".hints/pretrained/folder" && value.json.is_string())
      origins[value.key.component] = value.json;
  }
  writer_->model_files().note_save(origins);
  writer_->stamp(manifest);
}

void OpenRun::start_from(const Found& found) {
  const Provenance& from = found.source->info().provenance;
  KeptModelFiles& files = writer_->model_files();
  if (const auto* version = dynamic_cast<const FolderSource*>(found.source.get())) {
    files.take_version(version->version());
  } else if (dynamic_cast<const SlotSource*>(found.source.get()) != nullptr) {
    files.take_local_save();
    if (from.model_folder.empty()) return;  // The slot may be older than this field.
  } else {
    files.take_folder(from.model_folder);
  }
  writer_->start_from(from);
}

void OpenRun::mirror_run() {
  if (writer_ && mirror_) mirror_->follow(writer_->catalog());
}

void OpenRun::announce() {
  mirror_run();
  if (!writer_ || !options_.plots || !can_plot()) return;
  plotter_.give([this, run = writer_->catalog()] { draw_plots(run); });
}

void OpenRun::draw_plots(const Catalog& run) try {
  const auto& stats = run.aligned_stats();
  const AlignedStats earlier = std::exchange(plotted_, {});
  const bool continues = stats && stats->continues(earlier);
  if (!continues) curves_ = Curves();
  curves_.add(parse_stats(stats ? stats->read_from(continues ? earlier.bytes : 0)
                                : stats_up_to(run.paths(), run.history().current,
                                              run.history().abandoned, run.history().stats)));
  plotted_ = stats.value_or(AlignedStats());
  draw_each({&curves_, 1}, {}, run.paths().plots());
} catch (const std::exception& error) {
  log_.warning("the plots are out of date: {}", error.what());
}

std::string OpenRun::bring_here(const std::string& selector) {
  try {
    if (load_from_) (void)writer_->catalog().locate(selector);
    return selector;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::absent && error.kind() != ErrorKind::damaged) throw;
  }
  return std::to_string(
      load_from_->fetch(selector.empty() ? std::to_string(writer_->history().current) : selector));
}

void OpenRun::snapshot(const std::string& name) {
  const std::string current = bring_here({});
  writer_->store_caught_up();
  writer_->snapshot(current, name);
  announce();
}

void OpenRun::switch_to(const std::string& selector) {
  writer_->switch_to(bring_here(selector));
  announce();
}

void OpenRun::wait_for_mirror(Version committed) {
  if (!mirror_) return;
  if (writer_->make_due_snapshots()) announce();
  mirror_->wait();
  // The version that was being uploaded at the last save has been passed over by its pruning.
  if (committed == 0 || committed != writer_->history().current) return;
  mirror_->note_pruned(verify_and_prune(writer_->pruner(), options_.keep));
  mirror_->wait();
}

}  // namespace shardkeep
