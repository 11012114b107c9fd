#include <shardkeep/checkpointer.hpp>

#include "job/binding.hpp"
#include "job/call_scope.hpp"
#include "job/job.hpp"
#include "job/restorer.hpp"

namespace shardkeep {
namespace {

void wait_for_mirror(Job& job) {
  job.context.comm.on_root("wait for the mirror", [&] {
    job.run.wait_for_mirror(job.steps.saver().committer().committed());
  });
}

void require_home(const HomeProcess& home) {
  if (home.in_forked_child())
    fail(ErrorKind::misuse, "a forked child cannot use its parent's Checkpointer");
}

/// For a local call, which a hook may make on the caller's thread.
Stepper& local_steps(Job& job) {
  if (CallScope::background_owner() == &job.context) CallScope::refuse_if_inside(&job.context);
  return job.steps;
}

}  // namespace

void Job::as_writer(std::string_view call, const std::function<void()>& work) {
  const auto require_run = [&] {
    context.comm.on_root(call, [&] { run.writer()->lock().require_not_displaced(); });
  };
  steps.settle();
  try {
    require_run();
    work();
  } catch (const Error& error) {
    using enum ErrorKind;
    steps.excuse_background();
    if (error.kind() == io || error.kind() == absent || error.kind() == damaged) require_run();
    throw;
  }
}

void Job::close() {
  steps.settle();
  // A job that has lost the run leaves it alone, and need not hear of that again.
  const bool is_lost =
      context.comm.from_root("close", [&] { return run.writer()->lock().has_said_busy(); });
  const auto leave_in_order = [&] {
    steps.flush_stats();
    steps.free_slots_if_saved();
    if (local.lineage() != nullptr) local.lineage()->note_clean_end();
    wait_for_mirror(*this);
  };
  FirstError outcome;
  if (!is_lost) outcome.attempt([&] { as_writer("close", leave_in_order); });
  context.comm.on_root("close: release", [&] { run.release(); });
  steps.raise_background();
  steps.raise_deferred("close");
  if (outcome.get()) throw Error(*outcome.get());
}

Version SaveResult::wait() const {
  require_home(home_);
  const CallScope scope(owner_);
  save_->wait();
  if (const Version version = save_->version(); version > 0) return version;
  save_->report_error();
  throw Error(save_->error().value());
}

SaveResult Binding::last_save(const Checkpointer& checkpointer) {
  SaveResult result;
  result.owner_ = &checkpointer.job().context;
  result.save_ = checkpointer.job().steps.saver().last();
  return result;
}

Stepped Binding::step(Checkpointer& checkpointer, const std::function<const State&()>& state,
                      std::int64_t step, const Json& metrics, const Notes& notes) {
  Job& job = checkpointer.job();
  const CallScope scope(&job.context);
  return job.steps.step(state, step, metrics, notes);
}

void Binding::refuse_inside_hook(const Checkpointer& checkpointer) {
  if (checkpointer.job_) CallScope::refuse_if_inside(&checkpointer.job_->context);
}

void Binding::raise_background(Checkpointer& checkpointer) {
  forget_if_inherited(checkpointer.job_);
  if (!checkpointer.job_) return;
  const CallScope scope(&checkpointer.job_->context);
  checkpointer.job_->steps.raise_background();
}

Checkpointer::Checkpointer(MPI_Comm comm, const std::filesystem::path& run, Options options)
    : job_(std::make_unique<Job>(comm, run, std::move(options))) {}
Checkpointer::Checkpointer(Checkpointer&&) noexcept = default;
Checkpointer& Checkpointer::operator=(Checkpointer&&) noexcept = default;
Checkpointer::~Checkpointer() { forget_if_inherited(job_); }

Job& Checkpointer::job() const {
  if (!job_) fail(ErrorKind::misuse, "the Checkpointer is closed");
  require_home(job_->home);
  return *job_;
}

std::optional<Restored> Checkpointer::restore(const State& state, const Resume& resume) {
  auto& [home, context, rules, run, local, steps] = job();
  const CallScope scope(&context);
  steps.raise_background();
  steps.lazy = lazy_members(state);
  try {
    const Stopwatch stopwatch;
    std::optional<Restored> restored;
    job().as_writer("restore", [&] {
      restored =
          Restorer{context, run, local, [&] { steps.note_loading(); }}.restore(state, resume);
    });
    steps.note_restore(restored);
    if (restored) {
      steps.costs.add_restore(stopwatch.seconds());
      run.mirror_run();
    }
    return restored;
  } catch (const Error& error) {
    context.tell_failure(error);
    throw;
  }
}

Stepped Checkpointer::step(const State& state, std::int64_t step, const Json& metrics,
                           const Notes& notes) {
  return Binding::step(*this, [&]() -> const State& { return state; }, step, metrics, notes);
}

Version Checkpointer::save(const State& state, std::int64_t step, const Json& metrics,
                           const Notes& notes) {
  const CallScope scope(&job().context);
  return job().steps.save(walk_of(state, job().context.comm.rank()), false, step, metrics, notes);
}

void Checkpointer::save_async(const State& state, std::int64_t step, const Json& metrics,
                              const Notes& notes) {
  const CallScope scope(&job().context);
  job().steps.save(walk_of(state, job().context.comm.rank()), true, step, metrics, notes);
}

std::optional<Version> Checkpointer::wait() {
  const CallScope scope(&job().context);
  job().steps.raise_background();
  const Version version = job().steps.saver().committer().committed();
  return version > 0 ? std::optional(version) : std::nullopt;
}

void Checkpointer::finish(const State& state) {
  const CallScope scope(&job().context);
  Stepper& steps = job().steps;
  job().as_writer("finish", [&] {
    steps.save_last_step(state);
    steps.flush_stats();
    steps.free_slots_if_saved();
  });
  steps.raise_background();
  steps.raise_deferred("finish");
  const Stopwatch stopwatch;
  wait_for_mirror(job());
  if (!job().context.options.save_to.address.empty())
    steps.costs.add_mirror_wait(stopwatch.seconds());
  steps.costs.tell(job().context.log);
}

void Checkpointer::snapshot(const std::string& name) {
  auto& [home, context, rules, run, local, steps] = job();
  const CallScope scope(&context);
  steps.raise_background();
  context.comm.agree("snapshot", {}, printable(name));
  job().as_writer("snapshot",
                  [&] { context.comm.on_root("snapshot", [&] { run.snapshot(name); }); });
}

void Checkpointer::switch_to(Version version) { switch_to(std::to_string(version)); }

void Checkpointer::switch_to(const std::string& selector) {
  auto& [home, context, rules, run, local, steps] = job();
  const CallScope scope(&context);
  Comm& comm = context.comm;
  steps.raise_background();
  comm.agree("switch", {}, printable(selector));  // Nothing changes until all ranks want it.
  HeldComponents held(comm, steps.lazy);
  held.exclude_reads();
  job().as_writer("switch", [&] { comm.on_root("switch", [&] { run.switch_to(selector); }); });
  try {
    if (!steps.lazy.empty()) held.adopt(comm, run.current_version(comm), {});
  } catch (const Error& error) {
    for (const auto& member : steps.lazy) member.component->refuse(error);
  }
  steps.note_switch();
}

std::optional<VersionInfo> Checkpointer::info() {
  const CallScope scope(&job().context);
  job().steps.raise_background();
  std::shared_ptr<BlockSource> source;
  job().as_writer("info", [&] { source = job().run.current_version(job().context.comm); });
  return source ? std::optional(source->info()) : std::nullopt;
}

Mirrored Checkpointer::mirrored() {
  const CallScope scope(&job().context);
  const Json status = job().context.comm.from_root("ask the mirror", [&] {
    const auto [version, wanted, behind_seconds, problem] = job().run.mirrored();
    return Json{version, wanted, behind_seconds, problem};
  });
  return {status[0], status[1], status[2], status[3]};
}

void Checkpointer::close() {
  forget_if_inherited(job_);
  if (!job_) return;
  const CallScope scope(&job_->context);
  job_->steps.settle();  // Until then a hook may still ask for a save or a stop.
  const auto closing = std::move(job_);
  closing->close();
}

void Checkpointer::fence() { local_steps(job()).fence(); }
bool Checkpointer::has_checkpoint() const { return local_steps(job()).has_checkpoint(); }
void Checkpointer::log(std::int64_t step, const Json& stats) {
  local_steps(job()).log(step, stats);
}
void Checkpointer::request_save() { job().rules.triggers->request(vote::save); }
void Checkpointer::request_stop() { job().rules.triggers->request(vote::stop(StopCause::request)); }

}  // namespace shardkeep
