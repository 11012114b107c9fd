#include "base/file_system.hpp"

#include <fmt/format.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <vector>

#include "base/text.hpp"

namespace shardkeep {
namespace {

struct KnownSystem {
  std::uint32_t magic;
  FileSystemKind kind;
  const char* name;
};

/// One that is not listed counts as shared, which is safe anywhere.
KnownSystem known_system(const struct statfs& system) {
  using enum FileSystemKind;
  constexpr std::array<KnownSystem, 13> known{{
      {0xEF53, local_disk, "ext4"},
      {0x58465342, local_disk, "XFS"},
      {0x01021994, memory, "tmpfs"},
      {0x9123683E, other_local, "Btrfs"},
      {0x2FC12FC1, other_local, "ZFS"},
      {0xF2F52010, other_local, "F2FS"},
      {0x794C7630, other_local, "overlayfs"},
      {0x6969, nfs, "NFS"},
      {0x0BD00BD0, lustre, "Lustre"},
      {0x47504653, gpfs, "GPFS"},
      {0x19830326, beegfs, "BeeGFS"},
      {0x00C36400, ceph, "CephFS"},
      {0x65735546, fuse, "FUSE"},
  }};
  const auto found =
      std::ranges::find(known, static_cast<std::uint32_t>(system.f_type), &KnownSystem::magic);
  return found != known.end() ? *found : KnownSystem{0, unknown, "an unknown file system"};
}

/// `statfs` does not tell FUSE file systems apart. This gives what the list of mounts has after the
/// options: the type, a space, and the source.
std::string mounted_as(int descriptor) {
  struct stat status{};
  if (::fstat(descriptor, &status) != 0) return {};
  const std::string device = fmt::format(" {}:{} ", major(status.st_dev), minor(status.st_dev));
  std::ifstream mounts("/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    if (line.find(device) != std::string::npos) return line.substr(line.find(" - ") + 3);
  }
  return {};
}

/// Lustre's `lov_user_md_v1`, which starts every plain layout.
struct PlainLayout {
  std::uint32_t magic = 0x0BD10BD0;
  std::uint32_t pattern = 1;  // RAID 0.
  std::array<std::uint64_t, 2> id{};
  std::uint32_t stripe_bytes = 0;
  std::uint16_t stripe_count = 0;
  std::uint16_t first_server = 0xFFFF;  // Lustre chooses.
};
constexpr const char* layout_attribute = "lustre.lov";

}  // namespace

FileSystemKind kind_of_file_system(const std::filesystem::path& path) {
  struct statfs system{};
  return ::statfs(path.c_str(), &system) == 0 ? known_system(system).kind : FileSystemKind::unknown;
}

FileSystemKind kind_of_file_system(int descriptor) {
  struct statfs system{};
  return ::fstatfs(descriptor, &system) == 0 ? known_system(system).kind : FileSystemKind::unknown;
}

std::optional<Stripes> stripes_of(const std::filesystem::path& file) {
  constexpr std::uint32_t magic_with_pool = 0x0BD30BD0;
  std::vector<PlainLayout> room(XATTR_SIZE_MAX / sizeof(PlainLayout));
  const auto size = ::getxattr(file.c_str(), layout_attribute, room.data(), XATTR_SIZE_MAX);
  if (std::cmp_less(size, sizeof(PlainLayout))) return {};
  const PlainLayout& layout = room.front();
  const bool plain = layout.magic == PlainLayout().magic || layout.magic == magic_with_pool;
  return plain ? Stripes{layout.stripe_count, layout.stripe_bytes} : Stripes{};
}

// A file gets its layout when it is first opened for writing, which `mknod` does not do.
void create_striped(const std::filesystem::path& file, Stripes stripes) noexcept {
  const PlainLayout layout{.stripe_bytes = static_cast<std::uint32_t>(stripes.bytes),
                           .stripe_count = static_cast<std::uint16_t>(stripes.count)};
  if (::mknod(file.c_str(), S_IFREG | 0666, 0) == 0)
    ::setxattr(file.c_str(), layout_attribute, &layout, sizeof layout, 0);
}

std::optional<Stripes> FileSystemProfile::stripes_for(std::int64_t file_bytes) const {
  constexpr std::int64_t bytes_per_server = 32 << 20;
  constexpr std::int64_t most_servers = 64;  // Lustre gives fewer if it has fewer.
  const auto count = std::min(file_bytes / bytes_per_server, most_servers);
  if (!has_one_stripe || count < 2) return std::nullopt;
  return Stripes{count, unit_bytes};
}

void FileSystemProfile::merge(const FileSystemProfile& other) {
  const auto largest_page_bytes = std::max(page_bytes, other.page_bytes);
  if (other.is_shared() && !is_shared()) *this = other;
  page_bytes = largest_page_bytes;
}

std::string FileSystemProfile::text() const {
  std::string said = name + ": ";
  if (!is_shared()) {
    said += "a rank writes the blocks that it holds";
  } else if (unit_bytes == 0) {
    said += fmt::format("one rank writes each page of {}", size_text(page_bytes));
  } else {
    said += fmt::format("one rank writes each unit of {}", size_text(unit_bytes));
  }
  if (has_one_stripe) said += "; large files are striped";
  if (direct_writes || direct_reads)
    said += direct_writes ? "; direct writes and reads" : "; direct reads";
  return said;
}

FileSystemProfile profile_of(int descriptor) {
  using enum FileSystemKind;
  struct statfs system{};
  ::fstatfs(descriptor, &system);
  const KnownSystem known = known_system(system);
  FileSystemProfile profile{known.kind, known.name, ::getpagesize()};
  switch (known.kind) {
    case local_disk:
      profile.direct_writes = profile.direct_reads = true;
      [[fallthrough]];
    case memory:
    case other_local:
      profile.page_bytes = 0;
      break;
    case nfs:
      profile.direct_reads = true;
      break;
    case lustre: {
      // A layout of several parts is the site's own choice, and most start with this size.
      constexpr std::int64_t usual_stripe_bytes = 1 << 20;
      const auto stripes = stripes_of(fmt::format("/proc/self/fd/{}", descriptor));
      profile.unit_bytes = stripes && stripes->bytes > 0 ? stripes->bytes : usual_stripe_bytes;
      profile.has_one_stripe = stripes && stripes->count == 1;
      break;
    }
    case gpfs:
    case beegfs:
    case ceph:
      profile.unit_bytes = system.f_bsize;
      break;
    case fuse: {
      const std::string mount = mounted_as(descriptor);
      const bool is_moosefs = mount.starts_with("fuse.mfs ") || mount.starts_with("fuse mfs");
      if (!is_moosefs && !mount.starts_with("fuse.glusterfs ")) break;
      profile.name = is_moosefs ? "MooseFS" : "GlusterFS";
      profile.unit_bytes = is_moosefs ? 64 << 20 : 0;
      profile.keeps_write_locks = is_moosefs;
      profile.direct_writes = profile.direct_reads = true;
      break;
    }
    case unknown:
      break;
  }
  return profile;
}

}  // namespace shardkeep
