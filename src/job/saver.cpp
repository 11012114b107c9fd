#include "job/saver.hpp"

#include "job/call_scope.hpp"
#include "job/local_commit.hpp"
#include "state/limits.hpp"

namespace shardkeep {
namespace {

Json attributes_from(const std::vector<std::function<Json()>>& providers) {
  Json all = Json::object();
  for (const auto& provider : providers) {
    const Json given = provider();
    if (!given.is_object())
      fail(ErrorKind::misuse, "a metadata provider must return a JSON object");
    for (const auto& [name, value] : given.items()) {
      if (name.empty() || name.starts_with("shardkeep/") || name.find('\0') != std::string::npos ||
          all.contains(name)) {
        fail(ErrorKind::misuse, "the attribute name {:?} is empty, reserved or given twice", name);
      }
      all[name] = value;
    }
  }
  return decode(encode(all));
}

}  // namespace

std::string step_fingerprint(std::int64_t step, std::optional<std::int64_t> epoch) {
  return epoch ? fmt::format("step {}, epoch {}", step, *epoch) : fmt::format("step {}", step);
}

Walk walk_of(const State& state, int rank) {
  return {[&state, rank] { return walk_to_save(state, rank); }, lazy_members(state)};
}

Saver::Saver(Context& context, OpenRun& run, LocalSaves& local)
    : context_(context),
      run_(run),
      local_saves_(local),
      local_writer_(context, run, local),
      committer_(context, run, local_writer_),
      replicas_(context.options.always_check_replicas, context.log) {}

Saver::~Saver() { end(); }

void Saver::free_slots() { shardkeep::free_slots(context_, run_, local_saves_, committer_); }

void Saver::end() {
  try {
    CallScope::refuse_if_inside(&context_);
  } catch (const Error&) {
    return;  // A hook has called `exit`, and its save cannot go on.
  }
  end(local_lane_);
  end(version_lane_);
}

void Saver::end(Lane& lane) {
  if (!lane.last) return;
  const bool unwinding_before_fence = lane.last->awaits_fence() && std::uncaught_exceptions() > 0;
  unwinding_before_fence ? lane.last->miss_fence() : lane.last->fence();
  // The other ranks reach their fences only if this one goes on training, which it never will.
  if (unwinding_before_fence && !lane.worker.wait_until_idle(std::chrono::seconds(20))) {
    abort_job(
        fmt::format("rank {} left by an exception while a save awaited the other ranks' fences",
                    context_.comm.rank()));
  }
  lane.worker.wait_until_idle();
  lane.last->wait();
  if (unwinding_before_fence) lane.last->excuse_error();
}

std::shared_ptr<SaveOperation> Saver::start(const Walk& walk, SaveOrder order, bool background,
                                            UnsavedStats& stats,
                                            const std::function<void()>& admit) {
  if (background && !context_.threads && !std::exchange(told_of_threads_, true))
    context_.log.warning("saves block, because MPI was not initialised with MPI_THREAD_MULTIPLE");
  Lane& lane = order.is_version ? version_lane_ : local_lane_;
  lane.last = std::make_shared<SaveOperation>(std::move(order));
  SaveOperation& save = *lane.last;
  const StallMeter::Held held(save.stall());
  background = background && context_.threads;
  const bool holds_caller = background && save.is_version() && !context_.hdf5_has_lock &&
                            !context_.comm.all(!hdf5::other_uses().hdf5);
  save.order().holds_caller = holds_caller;
  // Neither a write of a partition nor a held caller may have to wait for the fence.
  const bool overlap =
      background && context_.options.background.overlap && walk.lazy.empty() && !holds_caller;
  try {
    using Stall = ReplicaCheck::Stall;
    const Stall of_capture = context_.options.background.overlap ? Stall::none : Stall::copy;
    const Stall of_blocking = save.is_version() ? Stall::whole_save : Stall::copy;
    prepare(walk, save.order(), background ? of_capture : of_blocking, admit);
    save.order().in_slot =
        (background || !save.is_version()) && local_writer_.reserve(save.order());
    if (save.is_version()) local_writer_.start_version(save.order());
  } catch (...) {
    run(save, [] { throw; });
    return lane.last;
  }
  if (save.order().beside_version) {
    save.order().later_stats = stats.lines();
  } else if (run_.writer() != nullptr) {
    run_.writer()->stats().take_from(stats);
  }
  const auto work = [this, &save] {
    if (save.is_version()) return committer_.commit(save);
    if (save.order().in_slot) local_writer_.seal(save);
  };
  if (!background || (!save.is_version() && !save.order().in_slot)) {
    run(save, work);
    return lane.last;
  }
  save.capture([&] { return capture_for(save.order()); }, overlap);
  lane.worker.give([this, work, kept = lane.last] {
    CallScope::background_owner() = &context_;
    const CallScope scope(&context_);
    run(*kept, work);
  });
  if (!overlap) save.fence();
  if (!save.may_run_beside_training()) save.wait_for_capture();
  if (holds_caller) save.wait_for_release();
  return lane.last;
}

void Saver::run(SaveOperation& save, const std::function<void()>& work) noexcept {
  FirstError outcome;
  outcome.attempt(work);
  if (const auto& error = outcome.get()) {
    if (save.in_background()) context_.log.error("{}", error->what());
    context_.tell_failure(*error);
  }
  save.end(outcome.get(), context_.comm.is_root());
}

void Saver::prepare(const Walk& walk, SaveOrder& order, ReplicaCheck::Stall stall,
                    const std::function<void()>& admit) {
  Comm& comm = context_.comm;
  const Options& options = context_.options;
  const RunWriter* writer = run_.writer();
  Manifest& manifest = order.manifest;
  std::string parent_id = writer != nullptr && !walk.lazy.empty() && writer->holds_current()
                              ? writer->history().current_id
                              : "";
  if (!walk.lazy.empty()) parent_id = comm.broadcast(std::move(parent_id));
  Walked walked;
  comm.run_phase(
      "save: declare",
      [&] {
        admit();
        if (options.hooks.on_save_start) options.hooks.on_save_start(manifest.step);
        manifest.block_bytes = options.transfer.block_bytes;
        for (const auto& [name, component] : walk.lazy) {
          if (component->begin_save(name, parent_id, manifest.block_bytes))
            order.unchanged.insert(name);
        }
        walked = walk.declare();
        if (!comm.is_root()) return;
        manifest.ranks = comm.size();
        manifest.job_id = context_.batch_job.id;
        manifest.restart_count = context_.batch_job.restart_count;
        manifest.config = options.config;
        manifest.provenance = options.provenance;
        manifest.attributes = attributes_from(options.metadata);
      },
      step_fingerprint(manifest.step, manifest.epoch));
  do {
    replicas_.mark_drifted(walked.tensors);
    order.plan = planner_.plan(comm, walked, options.transfer,
                               grain_of(run_.profile(), options.transfer), context_.scratch);
    order.tiles = LocalTiles(order.plan->layouts, walked.tensors, comm.rank());
  } while (!replicas_.passes(comm, order.plan, order.tiles, stall));
  require_within_limits(comm, order.plan->layouts, walked.values, manifest);
  order.values = std::move(walked.values);
  order.revisions = std::move(walked.revisions);
}

std::pair<const Capture*, std::span<std::byte>> Saver::capture_for(const SaveOrder& order) {
  if (order.in_slot) return local_writer_.staging();
  std::set<std::string> lazy;
  for (const LazyMember& member : order.lazy.members()) lazy.insert(member.name);
  if (captured_plan_ != order.plan) {
    captured_plan_.reset();
    capture_.emplace(order.plan->layouts, order.plan->rounds, lazy, context_.comm.rank(),
                     context_.options.background.staging_cap_bytes);
    captured_plan_ = order.plan;
  }
  return {&*capture_, staging_.get(capture_->bytes())};
}

}  // namespace shardkeep
