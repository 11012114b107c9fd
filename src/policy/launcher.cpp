#include "policy/launcher.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <string>

#include "base/error.hpp"
#include "base/text.hpp"
#include "comm/watchdog.hpp"

namespace shardkeep {
namespace {

/// 0 if the process is gone, or cannot be looked at.
pid_t parent_of(pid_t process) {
  if (process == ::getpid()) return ::getppid();
  std::ifstream status(fmt::format("/proc/{}/status", process));
  pid_t parent = 0;
  for (std::string word; status >> word;) {
    if (word == "PPid:" && status >> parent) break;
  }
  return parent;
}

/// By the environment that it started with, which MPI's own later changes do not reach.
bool was_launched(pid_t process) {
  std::ifstream environment(fmt::format("/proc/{}/environ", process));
  for (std::string variable; std::getline(environment, variable, '\0');) {
    for (const char* mark : {"PMIX_RANK=", "PMI_RANK=", "TORCHELASTIC_RUN_ID="}) {
      if (variable.starts_with(mark)) return true;
    }
  }
  return false;
}

struct Launch {
  Launch() {
    for (pid_t process = ::getpid(); process > 0 && was_launched(process); process = launcher) {
      child = process;
      launcher = parent_of(process);
    }
  }

  pid_t child = 0;  // The launcher's own child: this process, or a script around it.
  pid_t launcher = 0;
};

// Found when the library is loaded, since the launcher may die before a run is opened.
const Launch launch;

std::int64_t launched_processes() {
  const auto count = [](const char* name) {
    const char* text = secure_getenv(name);
    return text == nullptr ? 0 : parse_integer(text).value_or(0);
  };
  if (secure_getenv("TORCHELASTIC_RUN_ID") != nullptr) return count("WORLD_SIZE");
  // Under mpirun or mpiexec, Slurm's count is that of their own helpers.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (count(name) > 0) return count(name);
  }
  return 1;
}

}  // namespace

void require_connected(MPI_Comm comm) {
  int ranks = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks > 1 || comm == MPI_COMM_SELF || launched_processes() < 2) return;
  fail(ErrorKind::misuse,
       "this job has {} processes, but MPI sees only one, so each would act as rank 0. Launch it "
       "with the mpirun of the MPI that it was built with, or give srun the --mpi that this MPI "
       "speaks: pmix for Open MPI, pmi2 for MPICH. For processes that are meant to be apart, pass "
       "MPI_COMM_SELF",
       launched_processes());
}

void stop_if_orphaned() {
  if (launch.launcher == 0) return;
  const pid_t parent = parent_of(launch.child);
  if (parent == 0 ? ::kill(launch.child, 0) != 0 : parent != launch.launcher) {
    abort_job("the launcher of this rank has died");
  }
}

}  // namespace shardkeep
