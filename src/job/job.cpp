#include "job/job.hpp"

#include "job/call_scope.hpp"

namespace shardkeep {

void Job::as_writer(std::string_view call, const std::function<void()>& work) {
  const auto require_run = [&] { run.folder().require_ours(context.comm, call); };
  steps.settle();
  try {
    require_run();
    work();
  } catch (const Error& error) {
    using enum ErrorKind;
    steps.queue().excuse_error();
    if (error.kind() == io || error.kind() == absent || error.kind() == damaged) require_run();
    throw;
  }
}

StepLoop& Job::local_steps() {
  if (CallScope::background_owner() == &context) CallScope::refuse_if_inside(&context);
  return steps;
}

void Job::close() {
  steps.settle();
  // A job that has lost the run leaves it alone, and need not hear of that again.
  const bool is_lost =
      context.comm.from_root("close", [&] { return run.writer()->lock().has_said_busy(); });
  const auto leave_in_order = [&] {
    steps.flush_stats();
    steps.free_slots_if_saved();
    if (run.local() != nullptr && context.comm.is_root()) run.local()->lineage()->note_clean_end();
    wait_for_mirror();
  };
  FirstError outcome;
  if (!is_lost) outcome.attempt([&] { as_writer("close", leave_in_order); });
  context.comm.on_root("close: release", [&] { run.release(); });
  steps.raise_background();
  steps.raise_deferred("close");
  if (outcome.get()) throw Error(*outcome.get());
}

void Job::wait_for_mirror() {
  context.comm.on_root("wait for the mirror",
                       [&] { run.wait_for_mirror(steps.queue().committed()); });
}

}  // namespace shardkeep
