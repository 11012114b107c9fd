// Preloaded into a job to watch, fail or slow the calls that it makes on files under FAULT_ROOT.
//
//   FAULT_TRACE  a file that gets a line for each call: rank, call, path, and two more fields
//   FAULT_STRIPES  a count; files then show so many of Lustre's stripes, of 1 MiB each
//   FAULT_SYSTEM  a magic number and a block size, which `statfs` then gives
//   FAULT_UNSAFE_HDF5  if set, HDF5 says that it is not thread-safe
//   FAULT_CLOCK  seconds that are added to the wall clock; a wait until a time on it then ends that
//                much later, as when the clock is set back
//   FAULTS       rules, separated by `;`: RANK CALL PATH_END NTH ACTION
//
// RANK, CALL and PATH_END may be `*`. NTH counts the matching calls from 1, and with a `+` means
// that one and all after it, until the file FAULT_HEALED exists. ACTION is an errno, `kill`, `drop`
// (report success and do nothing), `half` (write half and report all), `short` (write half and say
// so), `twice` (as a client that sends a call again), `hold` (until healed), `crowd` (first open
// other files, as another thread might), or `sleep` followed by milliseconds. A write past the page
// cache is the call `direct`. Opening to read is `look`, which is not traced and which `*` does not
// match; the trace of a `read` says if its file is `writable`. With `half`, a read gets zeros for
// its second half. MPI-IO's locks are the call `range lock`, which only FAULT_SYSTEM traces.
// Setting stripes is `stripe`, and leaves the attribute `user.lov`.
#include <aio.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

#define REAL(name) reinterpret_cast<decltype(&::name)>(dlsym(RTLD_NEXT, #name))

namespace {

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value == nullptr ? "" : value;
}

struct Rule {
  std::string rank, call, path_end, nth, action;
  int seen = 0;
};

struct Setup {
  Setup() {
    std::istringstream all(variable("FAULTS"));
    for (std::string text; std::getline(all, text, ';');) {
      Rule& rule = rules.emplace_back();
      std::istringstream(text) >> rule.rank >> rule.call >> rule.path_end >> rule.nth >>
          rule.action;
    }
    if (const auto path = variable("FAULT_TRACE"); !path.empty()) {
      trace = REAL(open)(path.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
    }
  }

  std::string root = variable("FAULT_ROOT");
  std::string healed = variable("FAULT_HEALED");
  std::string rank = variable(variable("PMI_RANK").empty() ? "PMIX_RANK" : "PMI_RANK");
  std::vector<Rule> rules;
  int trace = -1;
  std::mutex mutex;
};

std::string path_of(int descriptor) {
  std::array<char, 4096> path{};
  const auto size =
      readlink(("/proc/self/fd/" + std::to_string(descriptor)).c_str(), path.data(), path.size());
  return {path.data(), static_cast<std::size_t>(size < 0 ? 0 : size)};
}

enum class Fate { pass, fail, drop, half, is_short, twice };

/// Decides a call's fate, and traces it.
Fate judge(const std::string& call, const std::string& path, const std::string& second = "",
           std::string_view data = {}) {
  static auto* const setup = new Setup;
  // MPI-IO has small files of its own beside ours.
  if (setup->root.empty() || !path.starts_with(setup->root) ||
      path.find(".h5.") != std::string::npos || path.find(".h5-") != std::string::npos) {
    return Fate::pass;
  }
  std::string action;
  {
    const std::scoped_lock lock(setup->mutex);
    for (Rule& rule : setup->rules) {
      if ((rule.rank != "*" && rule.rank != setup->rank) ||
          ((rule.call != "*" || call == "look") && rule.call != call) ||
          (rule.path_end != "*" && !path.ends_with(rule.path_end))) {
        continue;
      }
      const int beyond = ++rule.seen - std::stoi(rule.nth);
      const bool lasting = rule.nth.ends_with('+') && access(setup->healed.c_str(), F_OK) != 0;
      if (rule.nth.ends_with('+') ? lasting && beyond >= 0 : beyond == 0) action = rule.action;
    }
  }
  if (setup->trace >= 0 && call != "look") {
    std::string line = setup->rank + '\t' + call + '\t' + path + '\t' + second + '\t';
    for (const unsigned char byte : data)
      line += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
    line += '\n';
    if (write(setup->trace, line.data(), line.size()) < 0) std::abort();
  }
  if (action == "hold") {
    if (setup->trace >= 0 && write(setup->trace, "held\n", 5) < 0) std::abort();
    while (access(setup->healed.c_str(), F_OK) != 0) usleep(10'000);
    return Fate::pass;
  }
  if (action == "crowd") {
    for (int i = 0; i < 16; ++i) REAL(open)("/dev/null", O_RDONLY);
    return Fate::pass;
  }
  if (action == "twice") return Fate::twice;
  if (action == "short") return Fate::is_short;
  if (action == "kill") std::raise(SIGKILL);
  if (action.starts_with("sleep")) usleep(1000 * std::stoi(action.substr(5)));
  if (action.empty() || action.starts_with("sleep")) return Fate::pass;
  if (action == "drop" || action == "half") return action == "drop" ? Fate::drop : Fate::half;
  errno = std::stoi(action);
  return Fate::fail;
}

template <class Real>
int unless_failed(Fate fate, Real real) {
  if (fate == Fate::twice) real();
  if (fate == Fate::pass || fate == Fate::twice) return real();
  return fate == Fate::fail ? -1 : 0;
}

template <class Real>
ssize_t write_as_fated(int file, std::string_view data, off_t offset, Real real) {
  const bool direct = (REAL(fcntl)(file, F_GETFL) & O_DIRECT) != 0;
  const Fate fate = judge(direct ? "direct" : "write", path_of(file), std::to_string(offset), data);
  if (fate == Fate::pass) return real();
  if (fate == Fate::is_short) return REAL(pwrite)(file, data.data(), data.size() / 2, offset);
  if (fate == Fate::half) REAL(pwrite)(file, data.data(), data.size() / 2, offset);
  return fate == Fate::fail ? -1 : std::ssize(data);
}

int disguised(int result, struct statfs* system, const std::string& path) {
  if (!variable("FAULT_SYSTEM").empty() && path.starts_with(variable("FAULT_ROOT")))
    std::istringstream(variable("FAULT_SYSTEM")) >> system->f_type >> system->f_bsize;
  return result;
}

}  // namespace

extern "C" {

ssize_t pwrite(int file, const void* data, size_t size, off_t offset) {
  return write_as_fated(file, {static_cast<const char*>(data), size}, offset,
                        [&] { return REAL(pwrite)(file, data, size, offset); });
}
ssize_t pwrite64(int file, const void* data, size_t size, off_t offset) {
  return pwrite(file, data, size, offset);
}

ssize_t pwritev(int file, const iovec* parts, int count, off_t offset) {
  std::string joined;
  for (int i = 0; i < count; ++i)
    joined.append(static_cast<const char*>(parts[i].iov_base), parts[i].iov_len);
  return write_as_fated(file, joined, offset,
                        [&] { return REAL(pwritev)(file, parts, count, offset); });
}

// A write that fails gets a descriptor on which it must.
int aio_write(aiocb* request) noexcept {
  const Fate fate =
      judge("write", path_of(request->aio_fildes), std::to_string(request->aio_offset),
            {static_cast<const char*>(const_cast<void*>(request->aio_buf)), request->aio_nbytes});
  if (fate != Fate::pass)
    request->aio_fildes = REAL(open)(fate == Fate::fail ? "/dev/full" : "/dev/null", O_WRONLY);
  return REAL(aio_write)(request);
}

ssize_t pread(int file, void* data, size_t size, off_t offset) {
  const bool writable = (REAL(fcntl)(file, F_GETFL) & O_ACCMODE) != O_RDONLY;
  const Fate fate = judge("read", path_of(file), writable ? "writable" : "");
  const ssize_t count = fate == Fate::fail ? -1 : REAL(pread)(file, data, size, offset);
  if (fate == Fate::half && count > 0)
    std::memset(static_cast<char*>(data) + count / 2, 0, count / 2);
  return count;
}

ssize_t getxattr(const char* path, const char* name, void* value, size_t size) noexcept {
  const std::string count = variable("FAULT_STRIPES");
  if (count.empty() || std::string_view(name) != "lustre.lov")
    return REAL(getxattr)(path, name, value, size);
  const std::array<std::uint32_t, 8> layout{
      0x0BD10BD0, 1, 0, 0, 0, 0, 1 << 20, static_cast<std::uint32_t>(std::stoi(count))};
  std::memcpy(value, layout.data(), sizeof layout);
  return sizeof layout;
}

int setxattr(const char* path, const char* name, const void* value, size_t size,
             int flags) noexcept {
  const bool stripes = std::string_view(name) == "lustre.lov";
  return unless_failed(stripes ? judge("stripe", path) : Fate::pass, [&] {
    return REAL(setxattr)(path, stripes ? "user.lov" : name, value, size, flags);
  });
}

int statfs(const char* path, struct statfs* system) noexcept {
  return disguised(REAL(statfs)(path, system), system, path);
}
int fstatfs(int file, struct statfs* system) noexcept {
  return disguised(REAL(fstatfs)(file, system), system, path_of(file));
}

int clock_gettime(clockid_t clock, timespec* now) noexcept {
  static const auto real = REAL(clock_gettime);
  static const long shift = std::strtol(variable("FAULT_CLOCK").c_str(), nullptr, 10);
  const int result = real(clock, now);
  if (result == 0 && clock == CLOCK_REALTIME) now->tv_sec += shift;
  return result;
}

// NOLINTNEXTLINE(readability-identifier-naming)
int H5is_library_threadsafe(bool* safe) {
  *safe = variable("FAULT_UNSAFE_HDF5").empty();
  return 0;
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = (flags & O_CREAT) != 0 ? va_arg(rest, int) : 0;
  va_end(rest);
  const bool to_write = (flags & O_ACCMODE) != O_RDONLY;
  return judge(to_write ? "open" : "look", path) == Fate::fail ? -1 : REAL(open)(path, flags, mode);
}

int fcntl(int file, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (command == F_SETLKW && !variable("FAULT_SYSTEM").empty()) judge("range lock", path_of(file));
  const std::string path = command == F_OFD_SETLK ? path_of(file) : "";
  return unless_failed(path.ends_with("lock") ? judge("lock", path) : Fate::pass,
                       [&] { return REAL(fcntl)(file, command, argument); });
}

int fsync(int file) {
  return unless_failed(judge("fsync", path_of(file)), [&] { return REAL(fsync)(file); });
}
int fallocate(int file, int mode, off_t offset, off_t size) {
  return unless_failed(judge("allocate", path_of(file), std::to_string(offset + size)),
                       [&] { return REAL(fallocate)(file, mode, offset, size); });
}
int mkdir(const char* path, mode_t mode) noexcept {
  return unless_failed(judge("mkdir", path), [&] { return REAL(mkdir)(path, mode); });
}
int rename(const char* from, const char* to) noexcept {
  return unless_failed(judge("rename", from, to), [&] { return REAL(rename)(from, to); });
}
int link(const char* from, const char* to) noexcept {
  return unless_failed(judge("link", from, to), [&] { return REAL(link)(from, to); });
}
int remove(const char* path) noexcept {
  return unless_failed(judge("remove", path), [&] { return REAL(remove)(path); });
}

}  // extern "C"
