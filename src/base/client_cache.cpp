#include "base/client_cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <thread>

#include "base/file.hpp"
#include "base/file_system.hpp"

namespace shardkeep {
namespace {

/// 0, or `errno`.
int ask_server(const fs::path& path) {
  struct statx status{};
  // NFS does not ask for the type alone, which cannot change.
  const auto wanted = STATX_TYPE | STATX_MTIME;
  return ::statx(AT_FDCWD, path.c_str(), AT_STATX_FORCE_SYNC, wanted, &status) == 0 ? 0 : errno;
}

}  // namespace

void refresh_name(const fs::path& path) {
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  const int cause = ask_server(folder);
  if ((cause != ENOENT && cause != ESTALE) || folder == path) return;
  refresh_name(folder);
  ask_server(folder);
}

bool exists_now(const fs::path& path) {
  refresh_name(path);  // Or a file that has been renamed would still answer under its old name.
  const int cause = ask_server(path);
  if (cause == 0 || cause == ENOENT || cause == ESTALE || cause == ENOTDIR) return cause == 0;
  errno = cause;
  fail_system(path, "inspect");
}

bool outwait_cache(const fs::path& path) {
  if (kind_of_file_system(path) != FileSystemKind::fuse) return false;
  std::this_thread::sleep_for(std::chrono::milliseconds(1100));
  return true;
}

}  // namespace shardkeep
