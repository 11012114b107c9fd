#include <shardkeep/checkpointer.hpp>

#include "job/job.hpp"
#include "job/restorer.hpp"
#include "job/save_result.hpp"

namespace shardkeep {
namespace {

void wait_for_mirror(Job& job) {
  job.context.comm.on_root("wait for the mirror", [&] {
    job.run.wait_for_mirror(job.steps.saver().committer().committed());
  });
}

}  // namespace

void Job::close() {
  steps.settle();
  context.comm.agree("close");
  steps.flush_stats();
  FirstError of_mirror;
  of_mirror.attempt([&] { wait_for_mirror(*this); });
  context.comm.on_root("close: release", [&] { run.release(); });
  steps.raise_background();
  steps.raise_deferred("close");
  if (of_mirror.get()) throw Error(*of_mirror.get());
}

SaveResult::SaveResult(const Checkpointer& checkpointer)
    : save_(checkpointer.job().steps.saver().last()) {}

Checkpointer::Checkpointer(MPI_Comm comm, const std::filesystem::path& run, Options options)
    : job_(std::make_unique<Job>(comm, run, std::move(options))) {}
Checkpointer::Checkpointer(Checkpointer&&) noexcept = default;
Checkpointer& Checkpointer::operator=(Checkpointer&&) noexcept = default;
Checkpointer::~Checkpointer() = default;

Job& Checkpointer::job() const {
  if (!job_) fail(ErrorKind::misuse, "the Checkpointer is closed");
  return *job_;
}

std::optional<Restored> Checkpointer::restore(const State& state, const Resume& resume) {
  auto& [context, rules, run, steps] = job();
  steps.raise_background();
  steps.lazy = lazy_members(state);
  try {
    auto restored = Restorer{context, run, [&] { steps.note_loading(); }}.restore(state, resume);
    steps.note_restore(restored);
    if (restored) run.mirror_run();
    return restored;
  } catch (const Error& error) {
    context.tell_failure(error);
    throw;
  }
}

Stepped Checkpointer::step(const State& state, std::int64_t step, const Json& metrics,
                           const Notes& notes) {
  return job().steps.step(state, step, metrics, notes);
}

Version Checkpointer::save(const State& state, std::int64_t step, const Json& metrics,
                           const Notes& notes) {
  return job().steps.save(walk_of(state, job().context.comm.rank()), false, step, metrics, notes);
}

void Checkpointer::save_async(const State& state, std::int64_t step, const Json& metrics,
                              const Notes& notes) {
  job().steps.save(walk_of(state, job().context.comm.rank()), true, step, metrics, notes);
}

std::optional<Version> Checkpointer::wait() {
  job().steps.raise_background();
  const Version version = job().steps.saver().committer().committed();
  return version > 0 ? std::optional(version) : std::nullopt;
}

void Checkpointer::finish(const State& state) {
  Stepper& steps = job().steps;
  steps.save_last_step(state);
  steps.flush_stats();
  steps.raise_background();
  steps.raise_deferred("finish");
  wait_for_mirror(job());
}

void Checkpointer::snapshot(const std::string& name) {
  auto& [context, rules, run, steps] = job();
  steps.raise_background();
  context.comm.agree("snapshot", {}, printable(name));
  context.comm.on_root("snapshot", [&] { run.snapshot(name); });
}

void Checkpointer::switch_to(Version version) { switch_to(std::to_string(version)); }

void Checkpointer::switch_to(const std::string& selector) {
  auto& [context, rules, run, steps] = job();
  Comm& comm = context.comm;
  steps.raise_background();
  comm.agree("switch", {}, printable(selector));  // Nothing changes until all ranks want it.
  HeldComponents held(comm, steps.lazy);
  held.exclude_reads();
  comm.on_root("switch", [&] { run.switch_to(selector); });
  try {
    if (!steps.lazy.empty()) held.adopt(comm, run.current_version(comm), {});
  } catch (const Error& error) {
    for (const auto& member : steps.lazy) member.component->refuse(error);
  }
  steps.note_switch();
}

std::optional<VersionInfo> Checkpointer::info() {
  job().steps.raise_background();
  const auto source = job().run.current_version(job().context.comm);
  return source ? std::optional(source->info()) : std::nullopt;
}

Mirrored Checkpointer::mirrored() {
  const Json status = job().context.comm.from_root("ask the mirror", [&] {
    const auto [version, wanted, behind_seconds, problem] = job().run.mirrored();
    return Json{version, wanted, behind_seconds, problem};
  });
  return {status[0], status[1], status[2], status[3]};
}

void Checkpointer::close() {
  if (const auto closing = std::move(job_)) closing->close();
}

void Checkpointer::fence() { job().steps.fence(); }
bool Checkpointer::has_checkpoint() const { return job().steps.has_checkpoint(); }
void Checkpointer::log(std::int64_t step, const Json& stats) { job().steps.log(step, stats); }
void Checkpointer::request_save() { job().rules.triggers->request(vote::save); }
void Checkpointer::request_stop() { job().rules.triggers->request(vote::stop(StopCause::request)); }

}  // namespace shardkeep
