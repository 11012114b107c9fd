#include "job/save_queue.hpp"

#include <ranges>

#include "base/hash.hpp"
#include "job/call_scope.hpp"
#include "state/dealt.hpp"
#include "state/drift.hpp"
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

SaveQueue::SaveQueue(Context& context, OpenRun& run)
    : context_(context),
      run_(run),
      replicas_(context.options.always_check_replicas, context.log),
      slot_scratch_(context.scratch.budget_bytes()),
      folder_(context, run.folder(), context.scratch, Worker::Manner::gives_way) {
  context.comm.timeout().follow(folder_.comm.timeout());
  if (run.local() != nullptr && run.local()->takes_saves())
    slots_.emplace(context, *run.local(), slot_scratch_, Worker::Manner::prompt);
}

std::shared_ptr<Save> SaveQueue::start(const Walk& walk, SaveTask task, bool background,
                                       UnsavedStats& stats, const Turns& turns) {
  if (background && !context_.threads && !std::exchange(told_of_threads_, true))
    context_.log.warning("saves block, because MPI was not initialised with MPI_THREAD_MULTIPLE");
  background = background && context_.threads;
  const bool writer_is_busy = version_in_flight() != nullptr;
  auto save = std::make_shared<Save>(context_, task.captured.due);
  const StallMeter::Held held(save->stall);
  // The caller waits until the files are laid out if it may use an HDF5 that has no lock.
  const bool unlocked = background && save->due.now && !context_.hdf5_has_lock;
  const bool holds_caller = unlocked && !context_.comm.all(!hdf5::other_uses().hdf5);
  task.captured.hdf5_is_unguarded = unlocked && !holds_caller;
  std::optional<StagingRoom> room;
  try {
    plan(walk, task, *save, turns);
    room = choose_route(task, background);
  } catch (...) {
    task = {};
    finish(*save, [] { throw; });
    return in_flight_.emplace_back(save);
  }
  if (writer_is_busy) {
    task.captured.later_stats = stats.lines();
  } else if (run_.writer() != nullptr) {
    run_.writer()->stats().take_from(stats);
  }

  save->in_background = background && !task.route.empty();
  if (save->in_background || room) {
    const Background& options = context_.options.background;
    std::set<std::string> lazy;
    for (const LazyMember& member : walk.lazy) lazy.insert(member.name);
    const auto find_place = [&] {
      return memory_.place(task.plan, room, lazy, context_.comm.rank(), options.staging_cap_bytes);
    };
    // Neither a write of a partition nor a held caller may have to wait for the fence.
    save->staging.capture(find_place,
                          background && options.overlap && lazy.empty() && !holds_caller);
    if (save->staging.has_missed_overlap() && !std::exchange(told_of_overlap_, true)) {
      context_.log.warning(
          "tensors on the host are copied without overlap: watching their memory needs Linux 6.7 "
          "and userfaultfd");
    }
  }
  if (!save->in_background) {
    save->staging.fence();
    finish(*save, [&] { run_save(context_, run_, std::move(task), *save); });
    return in_flight_.emplace_back(save);
  }
  Worker& worker = task.route.back()->worker;
  const auto laid_out = task.laid_out.get_future();  // A task that fails ends its wait too.
  worker.give([this, save, given = std::make_shared<SaveTask>(std::move(task))] {
    CallScope::background_owner() = &context_;
    const CallScope scope(&context_);
    finish(*save, [&] { run_save(context_, run_, std::move(*given), *save); });
  });
  in_flight_.push_back(save);
  save->staging.wait_for_training();
  if (holds_caller) laid_out.wait();
  return save;
}

void SaveQueue::plan(const Walk& walk, SaveTask& task, Save& save, const Turns& turns) {
  Comm& comm = context_.comm;
  const Options& options = context_.options;
  const RunWriter* writer = run_.writer();
  Captured& captured = task.captured;
  Manifest& manifest = captured.manifest;
  std::string parent_id = writer != nullptr && !walk.lazy.empty() && writer->holds_current()
                              ? writer->history().current_id
                              : "";
  if (!walk.lazy.empty()) parent_id = comm.broadcast(std::move(parent_id));
  Walked walked;
  comm.run_phase(
      "save: declare",
      [&] {
        turns.admit();
        if (options.hooks.on_save_start) options.hooks.on_save_start(manifest.step);
        manifest.block_bytes = options.transfer.block_bytes;
        for (const auto& [name, component] : walk.lazy) {
          if (component->begin_save(name, parent_id, manifest.block_bytes))
            captured.unchanged.insert(name);
        }
        walked = walk.declare();
        turns.add_notes(manifest);
        if (!comm.is_root()) return;
        manifest.id = random_id();
        manifest.ranks = comm.size();
        manifest.job_id = context_.batch_job.id;
        manifest.restart_count = context_.batch_job.restart_count;
        manifest.config = options.config;
        manifest.provenance = options.provenance;
        manifest.attributes = attributes_from(options.metadata);
        run_.stamp(manifest, walked.values);
      },
      step_fingerprint(manifest.step, manifest.epoch));

  const Agreement& agreement = planner_.agree(comm, walked);
  const auto drifted = replicas_.drifted(comm, agreement, walked.tensors);
  task.plan = planner_.plan(comm, drifted, options.transfer,
                            grain_of(run_.folder().profile(), options.transfer), context_.scratch);
  declare_copies(walked.tensors, agreement, drifted, comm.rank());
  note_dealt_rows(agreement.layouts, walked.values);
  require_within_limits(comm, task.plan->layouts, walked.values, manifest);
  captured.plan = task.plan;
  captured.carries_components = options.carry_components;
  captured.full_every = options.incremental.enabled ? options.incremental.full_every : 1;
  task.values = std::move(walked.values);
  save.staging.hold({task.plan->layouts, walked.tensors, comm.rank()}, std::move(walked.revisions));
  if (options.background.overlap) save.staging.watch(walked.tensors);
}

std::optional<StagingRoom> SaveQueue::choose_route(SaveTask& task, bool background) {
  const bool is_version = task.captured.due.now;
  LocalTier* local = run_.local();
  std::optional<StagingRoom> room;
  // A blocking version is written from the live tensors.
  if (slots_ && local->takes_saves() && (background || !is_version)) {
    if (task.lazy.members().empty()) {
      const auto plan = planner_.without_runs(context_.comm, context_.scratch);
      room = local->reserve(context_.comm, plan);
      if (room) task.plan = plan;
    } else {
      local->give_up("they cannot hold a PartitionStore");
    }
  }
  if (room) task.route.push_back(&*slots_);
  if (is_version) task.route.push_back(&folder_);
  if (is_version && local != nullptr) local->note_version_start();
  return room;
}

void SaveQueue::finish(Save& save, const std::function<void()>& work) noexcept {
  const Stopwatch stopwatch;
  FirstError outcome;
  outcome.attempt(work);
  const auto& error = outcome.get();
  if (const Version version = save.outcome().version; version > 0) {
    committed_ = version;
    if (!error) last_seconds_ = stopwatch.seconds();
  }
  if (error && save.in_background) context_.log.error("{}", error->what());
  if (error) context_.tell_failure(*error);
  save.end(error, context_.comm.is_root());
}

Version SaveQueue::commit(SaveTask task, LocalTiles tiles) {
  Save save(context_, task.captured.due);
  save.staging.hold(std::move(tiles), {});
  task.route = {&folder_};
  run_save(context_, run_, std::move(task), save);
  return committed_ = save.outcome().version;
}

Save* SaveQueue::version_in_flight() const {
  return !in_flight_.empty() && in_flight_[0]->due.now ? in_flight_[0].get() : nullptr;
}

bool SaveQueue::is_idle() const {
  return std::ranges::all_of(in_flight_, [](const auto& save) { return save->outcome().is_done; });
}

bool SaveQueue::has_free_slot() const {
  return in_flight_.size() == 1 && in_flight_[0]->due.now && in_flight_[0]->outcome().is_stored;
}

SaveQueue::Saves SaveQueue::settle() {
  bool has_committed = false;
  for (const auto& save : in_flight_ | std::views::reverse) {
    save->wait();
    const Save::Outcome outcome = save->outcome();
    has_committed = has_committed || outcome.version > 0;
    if (!save->in_background || !outcome.error || outcome.is_reported) continue;
    excuse_error();
    failed_ = save;
  }
  if (run_.local() != nullptr) run_.local()->tidy(has_committed);
  return std::exchange(in_flight_, {});
}

bool SaveQueue::has_unreported_error() const {
  const auto has_one = [](const std::shared_ptr<Save>& save) {
    const Save::Outcome outcome = save->outcome();
    return outcome.error && !outcome.is_reported;
  };
  return (failed_ && has_one(failed_)) || std::ranges::any_of(in_flight_, has_one);
}

void SaveQueue::report_error() {
  if (failed_) std::exchange(failed_, nullptr)->report_error();
}

void SaveQueue::excuse_error() {
  if (failed_) failed_->excuse_error();
}

void SaveQueue::end() {
  try {
    CallScope::refuse_if_inside(&context_);
  } catch (const Error&) {
    return;  // A hook has called `exit`, and its save cannot go on.
  }
  for (const auto& save : in_flight_ | std::views::reverse) {
    const bool unwinding_before_fence =
        save->staging.awaits_fence() && std::uncaught_exceptions() > 0;
    if (unwinding_before_fence) {
      save->staging.miss_fence();
      // The other ranks reach their fences only if this one goes on training, which it never will.
      if (!(save->due.now ? folder_ : *slots_).worker.wait_until_idle(std::chrono::seconds(20))) {
        abort_job(
            fmt::format("rank {} left by an exception while a save awaited the other ranks' fences",
                        context_.comm.rank()));
      }
    }
    save->wait(Save::Interruption::ends_process);
    if (unwinding_before_fence) save->excuse_error();
  }
}

}  // namespace shardkeep
