#include "base/file_system.hpp"

#include <linux/limits.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include <vector>

namespace shardkeep {
namespace {

FileSystemKind kind_of(const struct statfs& system) {
  constexpr int fuse_magic = 0x65735546;
  constexpr int lustre_magic = 0x0BD00BD0;
  switch (system.f_type) {
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
      return FileSystemKind::local_disk;
    case TMPFS_MAGIC:
      return FileSystemKind::memory;
    case NFS_SUPER_MAGIC:
      return FileSystemKind::nfs;
    case lustre_magic:
      return FileSystemKind::lustre;
    case fuse_magic:
      return FileSystemKind::fuse;
    default:
      return FileSystemKind::other;
  }
}

}  // namespace

FileSystemKind kind_of_file_system(const std::filesystem::path& path) {
  struct statfs system{};
  return ::statfs(path.c_str(), &system) == 0 ? kind_of(system) : FileSystemKind::other;
}

FileSystemKind kind_of_file_system(int descriptor) {
  struct statfs system{};
  return ::fstatfs(descriptor, &system) == 0 ? kind_of(system) : FileSystemKind::other;
}

std::optional<Stripes> stripes_of(const std::filesystem::path& file) {
  // A plain layout starts with a magic number, a pattern, 16 bytes of id, the size and the count.
  std::vector<std::uint32_t> words(XATTR_SIZE_MAX / 4);
  if (::getxattr(file.c_str(), "lustre.lov", words.data(), XATTR_SIZE_MAX) < 32) return {};
  const bool plain = words[0] == 0x0BD10BD0 || words[0] == 0x0BD30BD0;
  return plain ? Stripes{words[7] & 0xFFFF, words[6]} : Stripes{};
}

}  // namespace shardkeep
