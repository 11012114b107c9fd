#pragma once

#include "job/step_loop.hpp"

namespace shardkeep {

/// The parts behind a Checkpointer, in the order in which they start. All options are checked
/// before the folder is touched.
class Job {
 public:
  Job(MPI_Comm comm, const fs::path& folder, Options options)
      : context(comm, folder, std::move(options)),
        rules(context),
        run(context, folder),
        steps(context, rules, run) {}

  /// Versions go to this tier as well as to the folder, and a restore looks there too.
  void add_tier(const std::shared_ptr<Tier>& tier) {
    run.add_tier(tier);
    steps.queue().add_tier(*tier);
  }

  /// Collective. Waits for the saves in flight, and runs collective `work`. If another writer has
  /// taken the run, before or meanwhile, that is `busy`, whatever else it has made fail.
  void as_writer(std::string_view call, const std::function<void()>& work);
  /// Collective. Waits for all work, and releases the run.
  void close();
  /// Collective.
  void wait_for_mirror();
  /// For a local call, which a hook may make on the caller's thread.
  [[nodiscard]] StepLoop& local_steps();

  HomeProcess home;
  Context context;
  StepRules rules;
  OpenRun run;
  StepLoop steps;
};

}  // namespace shardkeep
