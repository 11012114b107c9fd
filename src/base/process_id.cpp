#include "base/process_id.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace shardkeep {
namespace {

/// Among which processes a pid is unique. Empty if that is unknown.
std::string pid_space() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code unknown;
  const auto space = std::filesystem::read_symlink("/proc/self/ns/pid", unknown);
  return boot.empty() || unknown ? "" : boot + space.string();
}

struct ProcessStatus {
  explicit ProcessStatus(pid_t pid) {
    std::string line;
    std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), line);
    std::istringstream fields(line.substr(line.rfind(')') + 1));  // A name may have spaces.
    fields >> state;
    constexpr int fields_up_to_start = 19;
    for (int field = 0; field < fields_up_to_start; ++field) fields >> start;
  }

  char state = 0;  ///< 0 if it cannot be looked at.
  std::string start;
};

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string process_id() {
  return fmt::format("{} {} {}", pid_space(), ::getpid(), ProcessStatus(::getpid()).start);
}

Life life_of(const std::string& process_id) {
  std::string space;
  pid_t pid = 0;
  std::string start;
  std::istringstream(process_id) >> space >> pid >> start;
  if (start.empty() || pid <= 0 || space != pid_space()) return Life::out_of_sight;
  const ProcessStatus status(pid);
  if (status.state == 0)
    return ::kill(pid, 0) != 0 && errno == ESRCH ? Life::ended : Life::out_of_sight;
  return status.start == start && status.state != 'Z' ? Life::running : Life::ended;
}

}  // namespace shardkeep
