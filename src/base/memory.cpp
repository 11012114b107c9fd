#include "base/memory.hpp"

#include <sys/statvfs.h>

#include <algorithm>
#include <fstream>
#include <limits>

#include "base/file.hpp"

namespace shardkeep {

std::int64_t available_memory(bool shared) {
  auto least = std::numeric_limits<std::int64_t>::max();
  std::ifstream figures("/proc/meminfo");
  std::int64_t amount = 0;
  for (std::string word; figures >> word;) {
    if (word == "MemAvailable:" && figures >> amount) least = amount * 1024;
  }
  if (struct statvfs room{}; shared && ::statvfs("/dev/shm", &room) == 0 && room.f_blocks > 0) {
    least = std::min(least, static_cast<std::int64_t>(room.f_bavail * room.f_frsize));
  }
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    const fs::path root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    for (fs::path group = line.substr(line.find('/') + 1);; group = group.parent_path()) {
      std::ifstream limit(root / group / (unified ? "memory.max" : "memory.limit_in_bytes"));
      if (limit >> amount) least = std::min(least, amount);
      if (!group.has_relative_path()) break;
    }
  }
  return least;
}

}  // namespace shardkeep
