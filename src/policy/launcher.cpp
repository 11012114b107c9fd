#include "policy/launcher.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <string>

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
    if (variable.starts_with("PMIX_RANK=") || variable.starts_with("PMI_RANK=")) return true;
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

}  // namespace

void stop_if_orphaned() {
  if (launch.launcher == 0) return;
  const pid_t parent = parent_of(launch.child);
  if (parent == 0 ? ::kill(launch.child, 0) != 0 : parent != launch.launcher) {
    abort_job("the launcher of this rank has died");
  }
}

}  // namespace shardkeep
