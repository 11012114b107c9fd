#include <shardkeep/checkpointer.hpp>

#include "job/job.hpp"

namespace shardkeep {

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
  return job().restore(state, resume);
}

Stepped Checkpointer::step(const State& state, std::int64_t step, const Json& metrics,
                           const Notes& notes) {
  return job().step(state, step, metrics, notes);
}

Version Checkpointer::save(const State& state, std::int64_t step, const Json& metrics,
                           const Notes& notes) {
  return job().save(job().walk_of(state), step, metrics, notes);
}

void Checkpointer::save_async(const State& state, std::int64_t step, const Json& metrics,
                              const Notes& notes) {
  job().save_async(state, step, metrics, notes);
}

void Checkpointer::fence() { job().fence(); }
std::optional<Version> Checkpointer::wait() { return job().wait(); }
void Checkpointer::finish(const State& state) { job().finish(state); }
void Checkpointer::snapshot(const std::string& name) { job().snapshot(name); }
void Checkpointer::switch_to(Version version) { switch_to(std::to_string(version)); }
void Checkpointer::switch_to(const std::string& selector) { job().switch_to(selector); }
std::optional<VersionInfo> Checkpointer::info() { return job().info(); }

Mirrored Checkpointer::mirrored() { return job().mirrored(); }

void Checkpointer::close() {
  if (const auto closing = std::move(job_)) closing->close();
}

bool Checkpointer::has_checkpoint() const { return job().has_checkpoint(); }
void Checkpointer::log(std::int64_t step, const Json& stats) { job().log(step, stats); }
void Checkpointer::request_save() { job().request_save(); }
void Checkpointer::request_stop() { job().request_stop(); }

}  // namespace shardkeep
