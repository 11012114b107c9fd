#pragma once

#include "job/stepper.hpp"

namespace shardkeep {

/// The parts behind a Checkpointer, in the order in which they start. All options are checked
/// before the folder is touched.
class Job {
 public:
  Job(MPI_Comm comm, const fs::path& folder, Options options)
      : context(comm, folder, std::move(options)),
        rules(context),
        run(context, folder),
        local(context, run),
        steps(context, rules, run, local) {}

  /// Collective. Waits for the saves in flight, and runs collective `work`. If another writer has
  /// taken the run, before or meanwhile, that is `busy`, whatever else it has made fail.
  void as_writer(std::string_view call, const std::function<void()>& work);
  /// Collective. Waits for all work, and releases the run.
  void close();

  HomeProcess home;
  Context context;
  StepRules rules;
  OpenRun run;
  LocalSaves local;
  Stepper steps;
};

}  // namespace shardkeep
