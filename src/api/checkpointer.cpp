#include <shardkeep/checkpointer.hpp>

#include "job/call_scope.hpp"
#include "job/job.hpp"
#include "job/restorer.hpp"

namespace shardkeep {
namespace {

void require_home(const HomeProcess& home) {
  if (home.in_forked_child())
    fail(ErrorKind::misuse, "a forked child cannot use its parent's Checkpointer");
}

}  // namespace

Saved Pending::wait() const {
  require_home(save_->home);
  const CallScope scope(save_->owner);
  save_->wait();
  const Save::Outcome outcome = save_->outcome();
  if (outcome.version > 0) return outcome.saved;
  save_->report_error();
  throw Error(outcome.error.value());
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
  auto& [home, context, rules, run, steps] = job();
  const CallScope scope(&context);
  steps.raise_background();
  steps.lazy = lazy_members(state);
  try {
    const Stopwatch stopwatch;
    std::optional<Restored> restored;
    Restorer restorer{context, run, [&] { steps.note_loading(); }};
    job().as_writer("restore", [&] { restored = restorer.restore(state, resume); });
    steps.note_restore(restored, restorer.unsaved);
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
  const CallScope scope(&job().context);
  return job().steps.step([&]() -> const State& { return state; }, step, metrics, notes);
}

Saved Checkpointer::save(const State& state, std::int64_t step, const Json& metrics,
                         const Notes& notes) {
  const CallScope scope(&job().context);
  const Walk walk = walk_of(state, job().context.comm.rank());
  return job().steps.save(walk, false, step, metrics, notes)->outcome().saved;
}

Pending Checkpointer::save_async(const State& state, std::int64_t step, const Json& metrics,
                                 const Notes& notes) {
  const CallScope scope(&job().context);
  return Pending(
      job().steps.save(walk_of(state, job().context.comm.rank()), true, step, metrics, notes));
}

std::optional<Version> Checkpointer::wait() {
  const CallScope scope(&job().context);
  job().steps.raise_background();
  const Version version = job().steps.queue().committed();
  return version > 0 ? std::optional(version) : std::nullopt;
}

void Checkpointer::finish(const State& state) {
  const CallScope scope(&job().context);
  StepLoop& steps = job().steps;
  job().as_writer("finish", [&] {
    steps.save_last_step(state);
    steps.flush_stats();
    steps.free_slots_if_saved();
  });
  steps.raise_background();
  steps.raise_deferred("finish");
  const Stopwatch stopwatch;
  job().wait_for_mirror();
  if (!job().context.options.save_to.address.empty())
    steps.costs.add_mirror_wait(stopwatch.seconds());
  steps.costs.tell(job().context.log);
}

void Checkpointer::snapshot(const std::string& name) {
  auto& [home, context, rules, run, steps] = job();
  const CallScope scope(&context);
  steps.raise_background();
  context.comm.agree("snapshot", {}, printable(name));
  job().as_writer("snapshot",
                  [&] { context.comm.on_root("snapshot", [&] { run.snapshot(name); }); });
}

void Checkpointer::switch_to(Version version) { switch_to(std::to_string(version)); }

void Checkpointer::switch_to(const std::string& selector) {
  auto& [home, context, rules, run, steps] = job();
  const CallScope scope(&context);
  Comm& comm = context.comm;
  steps.raise_background();
  comm.agree("switch", {}, printable(selector));  // Nothing changes until all ranks want it.
  HeldComponents held(comm, steps.lazy);
  held.exclude_reads();
  job().as_writer("switch", [&] { comm.on_root("switch", [&] { run.switch_to(selector); }); });
  try {
    if (!steps.lazy.empty()) held.adopt(comm, run.folder().current_version(comm), {});
  } catch (const Error& error) {
    for (const auto& member : steps.lazy) member.component->refuse(error);
  }
  steps.note_switch();
}

std::optional<VersionInfo> Checkpointer::info() {
  const CallScope scope(&job().context);
  job().steps.raise_background();
  std::optional<VersionInfo> info;
  job().as_writer("info", [&] { info = Restorer{job().context, job().run}.describe(); });
  return info;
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

void Checkpointer::fence() { job().local_steps().fence(); }
bool Checkpointer::has_checkpoint() const { return job().local_steps().has_checkpoint(); }
void Checkpointer::log(std::int64_t step, const Json& stats) {
  job().local_steps().log(step, stats);
}
void Checkpointer::request_save() { job().rules.triggers->request(vote::save); }
void Checkpointer::request_stop() { job().rules.triggers->request(vote::stop(StopCause::request)); }

}  // namespace shardkeep
