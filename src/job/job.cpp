#include "job/job.hpp"

#include "base/hash.hpp"
#include "base/json.hpp"
#include "base/wire.hpp"
#include "catalog/retention.hpp"
#include "comm/sharing.hpp"
#include "engine/checksums.hpp"
#include "engine/restore.hpp"
#include "job/restorer.hpp"
#include "store/hdf5/gate.hpp"
#include "store/s3/pull.hpp"

namespace shardkeep {
namespace {

std::string option_fingerprint(const fs::path& run, const Options& options) {
  return fmt::format(
      "{}, every {} steps and {} epochs, without restore {}, carry {}, background {}, incremental "
      "{}, check replicas {}, save to a bucket {}, load from one {}, {}",
      printable(run.lexically_normal().string()), options.every.steps,
      options.every.snapshot_epochs, options.save_without_restore, options.carry_components,
      options.background.in_step, options.incremental.enabled, options.always_check_replicas,
      !options.save_to.address.empty(), !options.load_from.address.empty(),
      transfer_fingerprint(options.transfer));
}

std::string step_fingerprint(std::int64_t step, std::optional<std::int64_t> epoch) {
  return epoch ? fmt::format("step {}, epoch {}", step, *epoch) : fmt::format("step {}", step);
}

}  // namespace

Job::Job(MPI_Comm comm, const fs::path& run, Options options)
    : options_(std::move(options)),
      comm_(comm, options_.transfer.timeout_seconds),
      log_(options_.log, comm_.rank()),
      scratch_(options_.transfer.budget_bytes),
      cadence_(options_.every),
      consensus_(comm_) {
  std::optional<RemoteRun> save_to;
  comm_.run_phase(
      "open",
      [&] {
        stop_if_orphaned();
        check_options();
        hdf5::start_library();
        if (const auto& to = options_.save_to; !to.address.empty())
          save_to.emplace(to.address, to.s3);
        if (const auto& from = options_.load_from; !from.address.empty())
          load_from_.emplace(from.address, from.s3);
        if (comm_.is_root()) batch_job_ = batch_job(log_);
        triggers_.emplace(options_.stop, batch_job_, consensus_.delay(), log_);
      },
      option_fingerprint(run, options_));
  const auto [saved, config] =
      wire::unpack<std::pair<bool, std::string>>(comm_.from_root("open", [&] {
        writer_ =
            std::make_unique<RunWriter>(run.empty() || is_s3_address(run) ? run : fs::absolute(run),
                                        options_.lock_wait_seconds, log_, batch_job_.id);
        if (load_from_) writer_->catch_up(Catalog(load_from_->paths));
        return wire::pack(writer_->catalog().has_saved(), to_text(options_.config));
      }));
  require_shared(comm_, run, writer_ ? &writer_->lock() : nullptr);
  has_checkpoint_ = saved;
  may_save_ = !saved;
  options_.config = from_text(config);
  threads_ = comm_.all(mpi_has_threads());
  if (save_to) mirror_.emplace(comm_, std::move(*save_to), options_, threads_, log_);
  saver_.emplace(comm_.handle(), options_, writer_.get(), mirror_ ? &*mirror_ : nullptr, scratch_,
                 log_);
  comm_.timeout().follow(saver_->timeout());
  background_.emplace(*saver_, options_.background, comm_.rank(), [this](const Error& error) {
    log_.error("{}", error.what());
    tell_failure(error);
  });
}

Job::~Job() { background_.reset(); }

void Job::check_options() const {
  if (options_.background.staging_cap_bytes < 0 || options_.incremental.full_every < 1) {
    fail(ErrorKind::misuse,
         "staging_cap_bytes must not be negative, and full_every must be at least 1");
  }
  if (!(options_.lock_wait_seconds >= 0 && options_.save_to.wait_seconds >= 0))
    fail(ErrorKind::misuse, "lock_wait_seconds and save_to.wait_seconds must not be negative");
  if (!Address::parse(options_.load_from.address).selector.empty() ||
      !Address::parse(options_.save_to.address).selector.empty()) {
    fail(ErrorKind::misuse,
         "save_to and load_from name a whole run; for one version, use init_from");
  }
  check_transfer(options_.transfer);
  check_keep(options_.keep);
  Cadence::check(options_.every);
}

std::optional<Restored> Job::restore(const State& state, const Resume& resume) {
  raise_background();
  lazy_ = lazy_members(state);
  std::optional<Restored> restored;
  try {
    restored = Restorer{comm_,
                        options_,
                        writer_.get(),
                        load_from_,
                        scratch_,
                        log_,
                        [this] { may_save_ = false; }}
                   .run(state, resume);
  } catch (const Error& error) {
    tell_failure(error);
    throw;
  }
  may_save_ = true;
  pace_.start_step();
  if (!restored) return restored;
  if (mirror_ && writer_) mirror_->follow(writer_->catalog());
  point_.reset();
  snapshot_due_.clear();
  if (writer_) writer_->stats().clear();
  saved_step_ = restored->step;
  cadence_.start_after(restored->step, restored->epoch);
  restored->origin == Origin::resumed ? stats_.resume() : stats_.clear();
  return restored;
}

void Job::require_right_to_save() const {
  if (!may_save_ && !options_.save_without_restore) {
    fail(ErrorKind::misuse,
         "the run has versions that this job has not restored from, or its restore failed; call "
         "restore, use another folder, or set save_without_restore");
  }
}

void Job::arrive(std::int64_t step, const Json& metrics, const Notes& notes) {
  if (auto name = cadence_.snapshot_due(notes.epoch); !name.empty())
    snapshot_due_ = std::move(name);
  // A step may come twice, as when `save` follows `step`.
  if (!point_ || point_->step != step) {
    background_->miss_fence();
    point_ = {.step = step};
  }
  Point& point = *point_;
  point.saved = false;
  point.notes.epoch = cadence_.epoch();
  if (!comm_.is_root()) return;
  try {
    if (!notes.extra.is_null())
      point.notes.extra = at_site({.tensor = "extra"}, [&] { return decode(encode(notes.extra)); });
    if (metrics.empty() || (!point.metrics.empty() && encode(point.metrics) == encode(metrics)))
      return;
    stats_.add(step, notes.epoch, metrics);
    point.metrics.update(metrics);
  } catch (...) {
    deferred_.keep_current();
  }
}

Stepped Job::step(const State& state, std::int64_t step, const Json& metrics, const Notes& notes) {
  pace_.end_step();
  pace_.note_save(saver_->last_seconds());
  require_right_to_save();
  arrive(step, metrics, notes);
  StepConsensus::Flags raised = triggers_->take(writer_.get(), pace_, background_->is_saving());
  if (comm_.is_root() && cadence_.timer_rings(pace_)) raised |= Triggers::save;
  if (deferred_.get() || background_error_ || background_->has_failed())
    raised |= Triggers::failure;
  const std::array place{step, notes.epoch.value_or(-1)};
  const auto flags =
      consensus_.turn(raised, checksum(std::as_bytes(std::span(place))), Triggers::disagreement);

  // What this step calls for is remembered until it is done, since an error may come between.
  stopping_ |= flags & Triggers::any_stop;
  save_due_ = cadence_.reaches_multiple(step) || save_due_ || (flags & Triggers::save) != 0;
  // A stop gets its save even if an earlier one has failed.
  if (stopping_ != 0) return stop(state);
  if ((flags & (Triggers::failure | Triggers::disagreement)) != 0) {
    raise_background();
    raise_deferred("step", step_fingerprint(step, notes.epoch));
    if ((flags & Triggers::disagreement) != 0) {
      fail(ErrorKind::misuse, "the ranks gave different steps or epochs to an earlier step");
    }
  }
  if (!save_due_ && snapshot_due_.empty()) return {};
  raise_background();
  save_due_ = false;
  save_point(walk_of(state), options_.background.in_step ? Mode::background : Mode::blocking);
  return {.saving = true};
}

Stepped Job::stop(const State& state) {
  settle();
  save_due_ = false;
  save_point(walk_of(state), Mode::blocking);
  // The save has answered all that is still on its way. Were that left for a later step, a command
  // just behind a signal would be lost, and the job requeued.
  const auto late = triggers_->take_now(writer_.get()) | consensus_.take_pending();
  for (const char flags : comm_.all_gather(std::string(1, static_cast<char>(late)))) {
    stopping_ |= static_cast<StepConsensus::Flags>(flags);
  }
  return triggers_->verdict(std::exchange(stopping_, 0), point_->step);
}

Version Job::save(const Walk& walk, std::int64_t step, const Json& metrics, const Notes& notes) {
  save_step(walk, Mode::blocking, step, metrics, notes);
  return saver_->committed();
}

void Job::save_async(const State& state, std::int64_t step, const Json& metrics,
                     const Notes& notes) {
  save_step(walk_of(state), Mode::background, step, metrics, notes);
}

void Job::save_step(const Walk& walk, Mode mode, std::int64_t step, const Json& metrics,
                    const Notes& notes) {
  const PausedComponents paused(comm_, walk.lazy);  // From the call on, not from the last rank's.
  arrive(step, metrics, notes);
  raise_background();
  raise_deferred("save", step_fingerprint(step, notes.epoch));
  save_point(walk, mode);
}

void Job::save_point(const Walk& walk, Mode mode) {
  if (!walk.lazy.empty()) {
    lazy_ = walk.lazy;
    mode = Mode::blocking;  // They are too large to capture.
  }
  if (mode == Mode::background && !threads_ && !std::exchange(told_of_threads_, true)) {
    log_.warning("saves block, because MPI was not initialised with MPI_THREAD_MULTIPLE");
  }
  const Stopwatch stall;
  cadence_.note_save();
  const bool in_background = mode == Mode::background && threads_;
  snapshot_in_flight_ = std::exchange(snapshot_due_, {});
  try {
    PausedComponents paused(comm_, walk.lazy);
    SaveOrder order = prepare(walk);
    in_background ? background_->start(std::move(order)) : (void)saver_->run(order);
    if (!walk.lazy.empty()) paused.adopt(current_version(), {.just_saved = true});
  } catch (const Error& error) {
    note_outcome(true);
    tell_failure(error);
    throw;
  }
  pace_.note_stall(stall.seconds());
  point_->saved = true;
  saved_step_ = point_->step;
  if (!in_background) note_outcome(false);
}

void Job::note_outcome(bool failed) {
  const bool committed = std::exchange(committed_, saver_->committed()) != saver_->committed();
  has_checkpoint_ = has_checkpoint_ || committed;
  std::string snapshot = std::exchange(snapshot_in_flight_, {});
  if (!failed || committed) return;
  if (point_) point_->saved = false;
  if (snapshot_due_.empty()) snapshot_due_ = std::move(snapshot);
}

void Job::settle() {
  const Stopwatch waited;
  auto error = background_->settle();
  pace_.leave_out(waited.seconds());
  note_outcome(error.has_value());
  if (error) background_error_ = std::move(error);
}

void Job::raise_background() {
  stop_if_orphaned();
  settle();
  if (const auto error = std::exchange(background_error_, {})) throw Error(*error);
}

std::optional<Version> Job::wait() {
  raise_background();
  const Version version = saver_->committed();
  return version > 0 ? std::optional(version) : std::nullopt;
}

SaveOrder Job::prepare(const Walk& walk) {
  const Point& point = *point_;
  SaveOrder order;
  Manifest& manifest = order.manifest;
  Walked walked;
  const std::string parent_id =
      walk.lazy.empty()
          ? ""
          : comm_.broadcast(writer_ && writer_->holds_current() ? writer_->history().current_id
                                                                : "");
  comm_.run_phase(
      "save: declare",
      [&] {
        require_right_to_save();
        if (options_.hooks.on_save_start) options_.hooks.on_save_start(point.step);
        for (const auto& [name, component] : walk.lazy) {
          if (component->begin_save(name, parent_id, options_.transfer.block_bytes))
            order.unchanged.insert(name);
        }
        walked = walk.declare();
        manifest.step = point.step;
        manifest.block_bytes = options_.transfer.block_bytes;
        if (!comm_.is_root()) return;
        manifest.epoch = point.notes.epoch;
        manifest.snapshot = snapshot_in_flight_;
        manifest.ranks = comm_.size();
        manifest.job_id = batch_job_.id;
        manifest.restart_count = batch_job_.restart_count;
        manifest.config = options_.config;
        manifest.metrics = point.metrics;
        manifest.extra = point.notes.extra;
        manifest.attributes = attributes();
      },
      step_fingerprint(point.step, point.notes.epoch));
  order.plan = planner_.plan(comm_, walked, options_.transfer, scratch_);
  order.tiles = LocalTiles(order.plan->layouts, walked.tensors, comm_.rank());
  if (options_.always_check_replicas || checked_plan_.lock() != order.plan) {
    check_replicas(comm_, *order.plan, order.tiles);
    checked_plan_ = order.plan;
  }
  order.values = std::move(walked.values);
  order.revisions = std::move(walked.revisions);
  if (writer_) writer_->stats().take_from(stats_);
  return order;
}

Json Job::attributes() const {
  Json all = Json::object();
  for (const auto& provider : options_.metadata) {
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

void Job::finish(const State& state) {
  settle();
  const bool unsaved = point_ && !point_->saved;
  comm_.agree("finish", {}, unsaved ? step_fingerprint(point_->step, point_->notes.epoch) : "");
  if (unsaved) save_point(walk_of(state), Mode::blocking);
  flush_stats();
  raise_background();
  raise_deferred("finish");
  wait_for_mirror();
}

void Job::wait_for_mirror() {
  if (!mirror_) return;
  comm_.on_root("wait for the mirror", [&] {
    if (writer_->make_due_snapshots()) saver_->announce();
    mirror_->wait();
    // The version that was being uploaded at the last save has been passed over by its pruning.
    if (committed_ > 0 && committed_ == writer_->history().current) writer_->prune(options_.keep);
  });
}

Mirrored Job::mirrored() {
  const Json status = from_text(comm_.from_root("ask the mirror", [&] {
    const auto [version, wanted, behind_seconds, problem] =
        mirror_ ? mirror_->status() : Mirrored();
    return to_text({version, wanted, behind_seconds, problem});
  }));
  return {status[0], status[1], status[2], status[3]};
}

std::string Job::bring_here(const std::string& selector) {
  try {
    if (load_from_) (void)writer_->catalog().locate(selector);
    return selector;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::absent && error.kind() != ErrorKind::damaged) throw;
  }
  const Located version = require(
      load_from_->paths, selector.empty() ? std::to_string(writer_->history().current) : selector);
  pull_version(*load_from_, version, *writer_);
  return std::to_string(version.manifest.version);
}

void Job::flush_stats() {
  stop_if_orphaned();
  comm_.on_root("store the stats", [&] {
    if (has_checkpoint_ && may_save_ && (!point_ || point_->saved) && !stats_.empty()) {
      writer_->stats().take_from(stats_);
      writer_->flush_stats();
      saver_->announce();
    }
    saver_->wait_for_plots();
  });
}

void Job::snapshot(const std::string& name) {
  raise_background();
  comm_.agree("snapshot", {}, printable(name));
  comm_.on_root("snapshot", [&] {
    const std::string current = bring_here({});
    writer_->store_caught_up();
    writer_->snapshot(current, name);
    saver_->announce();
  });
}

void Job::switch_to(const std::string& selector) {
  raise_background();
  comm_.agree("switch", {}, printable(selector));  // Nothing changes until all ranks want it.
  PausedComponents paused(comm_, lazy_);
  comm_.on_root("switch", [&] { writer_->switch_to(bring_here(selector)); });
  try {
    if (!lazy_.empty()) paused.adopt(current_version(), {});
  } catch (const Error& error) {
    for (const auto& member : lazy_) member.component->refuse(error);
  }
  has_checkpoint_ = true;
  point_.reset();
  stats_.clear();
  saver_->announce();
}

std::shared_ptr<FolderSource> Job::current_version() {
  const bool in_bucket =
      load_from_ && has_checkpoint_ && !comm_.all(!writer_ || writer_->holds_current());
  const auto find = [&] {
    return in_bucket ? locate(load_from_->paths, std::to_string(writer_->history().current))
                     : locate(writer_->paths());
  };
  return share_version(comm_, "read the manifest", find, {},
                       in_bucket ? load_from_->paths.storage() : file_system());
}

std::optional<VersionInfo> Job::info() {
  raise_background();
  const auto source = current_version();
  if (!source) return std::nullopt;
  return static_cast<const VersionInfo&>(source->info());
}

void Job::close() {
  settle();
  comm_.agree("close");
  flush_stats();
  FirstError of_mirror;
  of_mirror.attempt([&] { wait_for_mirror(); });
  comm_.on_root("close: release", [&] { writer_.reset(); });
  raise_background();
  raise_deferred("close");
  if (of_mirror.get()) throw Error(*of_mirror.get());
}

void Job::log(std::int64_t step, const Json& stats) {
  try {
    if (comm_.is_root()) stats_.add(step, std::nullopt, stats);
  } catch (...) {
    deferred_.keep_current();
  }
}

Job::Walk Job::walk_of(const State& state) const {
  return {[&state, rank = comm_.rank()] { return walk_to_save(state, rank); }, lazy_members(state)};
}

void Job::raise_deferred(std::string_view phase, std::string_view fingerprint) {
  comm_.agree(phase, std::exchange(deferred_, {}).get(), fingerprint);
}

void Job::tell_failure(const Error& error) const {
  try {
    if (options_.hooks.on_failure) options_.hooks.on_failure(error);
  } catch (...) {
    log_.warning("the failure hook failed too: {}", current_error().what());
  }
}

}  // namespace shardkeep
