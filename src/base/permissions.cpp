#include "base/permissions.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/system_call.hpp"

namespace shardkeep {
namespace {

constexpr const char* access_list_name = "system.posix_acl_access";

/// Empty if the mode says all.
std::string access_list_of(const fs::path& path) {
  std::string list(std::max<ssize_t>(::getxattr(path.c_str(), access_list_name, nullptr, 0), 0), 0);
  if (list.empty()) return list;
  const auto size = ::getxattr(path.c_str(), access_list_name, list.data(), list.size());
  if (size < 0) fail_system(path, "read the access list");
  list.resize(size);
  return list;
}

void copy_permissions(const File& file, const fs::path& model, const struct stat& status) {
  const int descriptor = file.descriptor();
  const bool has_group = ::fchown(descriptor, status.st_uid, status.st_gid) == 0 ||
                         ::fchown(descriptor, static_cast<uid_t>(-1), status.st_gid) == 0;
  const std::string list = access_list_of(model);
  const bool has_list = has_group && !list.empty() &&
                        ::fsetxattr(descriptor, access_list_name, list.data(), list.size(), 0) == 0;
  if (!has_list) ::fremovexattr(descriptor, access_list_name);  // The folder may have given one.

  mode_t mode = status.st_mode & ACCESSPERMS;
  if (!list.empty() && !has_list) {
    mode &= S_IRWXU;
  } else if (!has_group) {
    // People move between the group and the others, so each gets only what both had.
    const mode_t common = mode & (mode >> 3) & S_IRWXO;
    mode = (mode & S_IRWXU) | common << 3 | common;
  }
  // Some file systems have one mode for all files.
  if (::fchmod(descriptor, mode) != 0 && errno != EPERM && errno != EOPNOTSUPP && errno != ENOSYS)
    fail_system(file.path(), "set the mode");
}

}  // namespace

File create_like(const fs::path& path, const fs::path& model) {
  struct stat status{};
  if (on_fresh_name(model, [&] { return ::stat(model.c_str(), &status); }) != 0) {
    if (errno != ENOENT && errno != ELOOP && errno != ENOTDIR) fail_system(model, "inspect");
    return File::open_to_write(path);
  }
  if (!S_ISREG(status.st_mode)) return File::open_to_write(path);
  // A descriptor outlasts a change of mode, so the file must be private from its start.
  const int created = on_fresh_name(path, [&] {
    return ::openat(AT_FDCWD, path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
                    S_IRUSR | S_IWUSR);
  });
  if (created < 0) fail_system(path, "open for writing");
  ::close(created);
  File file = File::open_existing(path);
  copy_permissions(file, model, status);
  return file;
}

}  // namespace shardkeep
