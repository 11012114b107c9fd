#include "base/file.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "base/buffer.hpp"
#include "base/client_cache.hpp"
#include "base/copy.hpp"
#include "base/error.hpp"
#include "base/file_system.hpp"
#include "base/system_call.hpp"

namespace shardkeep {
namespace {

/// The server no longer knows a file that is open here.
struct StaleFile : Error {
  using Error::Error;
};

[[noreturn]] void fail_on_open_file(const fs::path& path, std::string_view action) {
  // FUSE says ENOENT where NFS says ESTALE.
  if (errno != ESTALE && errno != ENOENT) fail_system(path, action);
  const std::string reason = std::generic_category().message(errno);
  if (exists_now(path))
    throw StaleFile(ErrorKind::io, fmt::format("cannot {}: {}", action, reason), {.path = path});
  throw StaleFile(ErrorKind::absent, "it was pruned or removed while it was being read",
                  {.path = path});
}

/// On AMD Zen the kernel's copy is several times slower when the target lies just after the source
/// within a page. That is so for memory from malloc and an aligned tensor.
bool needs_bounce([[maybe_unused]] std::int64_t offset, [[maybe_unused]] std::span<std::byte> out) {
#ifdef __x86_64__
  const auto lead = (reinterpret_cast<std::uintptr_t>(out.data()) - offset) % 4096;
  return __builtin_cpu_is("amd") && lead > 0 && lead < 32 && out.size() >= 4096;
#else
  return false;
#endif
}

/// O_NONBLOCK keeps a named pipe from blocking the open. It also refuses to wait for a file that
/// is lent out, as by an NFS server to a client, and only a regular file can be that.
int open_unless_pipe(const fs::path& path, int flags) {
  flags |= O_CLOEXEC | O_NOFOLLOW;
  const int descriptor = ::open(path.c_str(), flags | O_NONBLOCK, 0666);
  return descriptor < 0 && errno == EWOULDBLOCK ? ::open(path.c_str(), flags, 0666) : descriptor;
}

/// Going past the limit would end the process with SIGXFSZ, and no message.
void respect_size_limit(const fs::path& path, std::int64_t end) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && std::cmp_greater(end, limit.rlim_cur)) {
    errno = EFBIG;
    fail_system(path, fmt::format("grow past the file size limit of {} bytes", limit.rlim_cur));
  }
}

}  // namespace

void fail_system(const fs::path& path, std::string_view action) {
  const std::string reason = std::generic_category().message(errno);
  fail_at(path, ErrorKind::io, "cannot {}: {}", action, reason);
}

File::File(fs::path path, int flags)
    : path_(std::move(path)),
      descriptor_(on_fresh_name(path_, [&] { return open_unless_pipe(path_, flags); })) {
  if (descriptor_ < 0) {
    if (errno == ENOENT && flags == O_RDONLY) fail_at(path_, ErrorKind::absent, "no such file");
    if (errno == ELOOP) {
      fail_at(path_, ErrorKind::damaged,
              "it is a symbolic link, which is never followed; put the file itself there");
    }
    fail_system(path_, flags == O_RDONLY ? "open" : "open for writing");
  }
  struct stat status{};
  if (::fstat(descriptor_, &status) == 0 && !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    fail_at(path_, ErrorKind::damaged, "it is not a regular file");
  }
}

File File::open_to_read(const fs::path& path) { return {path, O_RDONLY}; }
File File::open_existing(const fs::path& path) { return {path, O_RDWR}; }
File File::open_to_write(const fs::path& path) { return {path, O_RDWR | O_CREAT}; }

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void File::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_system(path_, "close");
}

void File::read(std::int64_t offset, std::span<std::byte> out) const {
  if (!needs_bounce(offset, out)) return read_as_is(offset, out);
  constexpr std::int64_t part_bytes = 256 << 10;
  for (std::int64_t at = 0; at < std::ssize(out); at += part_bytes)
    read_to_check(offset + at, out.subspan(at, std::min(part_bytes, std::ssize(out) - at)));
}

std::span<const std::byte> File::read_to_check(std::int64_t offset,
                                               std::span<std::byte> out) const {
  if (!needs_bounce(offset, out)) {
    read_as_is(offset, out);
    return out;
  }
  thread_local Buffer bounce;
  const auto part = bounce.get(std::ssize(out) + 4096).subspan((offset + 2048) % 4096, out.size());
  read_as_is(offset, part);
  copy_past_cache(part.data(), out);
  return part;
}

void File::read_as_is(std::int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const auto count =
        uninterrupted([&] { return ::pread(descriptor_, out.data(), out.size(), offset); });
    if (count < 0) fail_on_open_file(path_, "read");
    if (count == 0) fail_at(path_, ErrorKind::damaged, "the file is cut short at byte {}", size());
    out = out.subspan(count);
    offset += count;
  }
}

void File::write(std::int64_t offset, std::span<const std::byte> bytes) {
  respect_size_limit(path_, offset + std::ssize(bytes));
  while (!bytes.empty()) {
    const auto count =
        uninterrupted([&] { return ::pwrite(descriptor_, bytes.data(), bytes.size(), offset); });
    if (count <= 0) fail_system(path_, "write");
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void File::copy_from(const File& source, std::int64_t bytes) {
  if (source.size() == bytes && ::ioctl(descriptor_, FICLONE, source.descriptor_) == 0) return;
  constexpr std::int64_t chunk_bytes = 4 << 20;
  Buffer buffer;
  for (std::int64_t at = 0; at < bytes; at += chunk_bytes) {
    const auto chunk = buffer.get(std::min(chunk_bytes, bytes - at));
    source.read(at, chunk);
    write(at, chunk);
  }
}

std::int64_t File::size() const {
  struct statx status{};
  if (::statx(descriptor_, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &status) != 0)
    fail_on_open_file(path_, "inspect");
  return static_cast<std::int64_t>(status.stx_size);
}

void File::resize(std::int64_t bytes) {
  respect_size_limit(path_, bytes);
  if (uninterrupted([&] { return ::ftruncate(descriptor_, bytes); }) != 0) {
    fail_system(path_, "resize");
  }
}

bool File::reserve(std::int64_t bytes) {
  respect_size_limit(path_, bytes);
  // A file in memory gets its pages one by one, which takes half as long as writing them.
  constexpr std::int64_t large_bytes = 64 << 20;
  if (struct statvfs system{}; bytes >= large_bytes &&
                               kind_of_file_system(descriptor_) == FileSystemKind::memory &&
                               ::fstatvfs(descriptor_, &system) == 0 &&
                               std::cmp_greater(system.f_bavail * system.f_frsize / 4, bytes)) {
    resize(bytes);
    return true;
  }
  if (uninterrupted([&] { return ::fallocate(descriptor_, 0, 0, bytes); }) == 0) return true;
  if (errno != EOPNOTSUPP && errno != ENOSYS && errno != EINVAL) {
    fail_system(path_, fmt::format("reserve {} bytes", bytes));
  }
  resize(bytes);
  return false;
}

void File::start_writeback(std::int64_t offset, std::int64_t bytes) const noexcept {
  // Only a hint: `sync` reports whatever fails.
  ::sync_file_range(descriptor_, offset, bytes, SYNC_FILE_RANGE_WRITE);
}

void File::sync() { sync_descriptor(descriptor_, path_); }

void File::forget_cached() const noexcept {
  ::posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
}

void File::distrust_cached() const {
  outwait_cache(path_.parent_path());
  (void)size();  // That asks the server.
  forget_cached();
}

std::int64_t File::next_hole(std::int64_t offset) const noexcept {
  return ::lseek(descriptor_, offset, SEEK_HOLE);
}

void sync_descriptor(int descriptor, const fs::path& path) {
  if (uninterrupted([&] { return ::fsync(descriptor); }) != 0) fail_system(path, "fsync");
}

bool set_direct_io(int descriptor, bool on) {
  const int flags = ::fcntl(descriptor, F_GETFL);
  return flags >= 0 && ::fcntl(descriptor, F_SETFL, on ? flags | O_DIRECT : flags & ~O_DIRECT) == 0;
}

void allow_open_files(std::size_t count) {
  constexpr rlim_t for_the_program = 768;
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= count + for_the_program) return;
  limit.rlim_cur = std::min(limit.rlim_max, 2 * count + for_the_program);
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

std::optional<std::string> read_file(const fs::path& path, std::int64_t limit_bytes) {
  constexpr int attempts = 10;
  for (int attempt = 1;; ++attempt) {
    try {
      refresh_name(path);
      const File file = File::open_to_read(path);
      const auto size = file.size();
      if (size > limit_bytes) {
        fail_at(path, ErrorKind::damaged, "it has {} bytes, above the limit of {}", size,
                limit_bytes);
      }
      std::string text(size, '\0');
      file.read(0, std::as_writable_bytes(std::span(text)));
      return text;
    } catch (const StaleFile&) {
      if (attempt == attempts) throw;  // Else another host has just replaced it.
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::absent) throw;
      return std::nullopt;
    }
  }
}

}  // namespace shardkeep
