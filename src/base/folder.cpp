#include "base/folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/error.hpp"
#include "base/permissions.hpp"
#include "base/system_call.hpp"

namespace shardkeep {
namespace {

bool try_rename(const fs::path& from, const fs::path& to) {
  return on_fresh_name(from, [&] { return ::rename(from.c_str(), to.c_str()); }) == 0;
}

[[noreturn]] void fail_to_rename(const fs::path& from, const fs::path& to) {
  fail_system(from, fmt::format("rename to {}", to.filename().string()));
}

void fill_durably(File file, std::string_view text) {
  file.write(0, text);
  file.sync();
  file.close();
}

}  // namespace

void write_file(const fs::path& path, std::string_view text) {
  ::unlink(path.c_str());  // What is there may be a hard link to some other file.
  fill_durably(File::open_to_write(path), text);
}

void replace_file(const fs::path& path, std::string_view text, const fs::path& via) {
  const fs::path partial = (via.empty() ? path : via / path.filename()).string() + ".partial";
  try {
    ::unlink(partial.c_str());
    fill_durably(create_like(partial, path), text);
    if (try_rename(partial, path)) return;
    if (errno == ENOENT) {
      outwait_cache(path.parent_path());
      if (exists_now(path) && fs::file_size(path) == text.size() &&
          read_file(path, std::ssize(text)) == text)
        return;
      errno = ENOENT;
    }
    fail_to_rename(partial, path);
  } catch (const Error&) {
    ::unlink(partial.c_str());
    throw;
  }
}

void sync_folder(const fs::path& folder) {
  const int descriptor = on_fresh_name(
      folder, [&] { return ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); });
  if (descriptor < 0) fail_system(folder, "open");
  const int result = uninterrupted([&] { return ::fsync(descriptor); });
  const int cause = errno;
  ::close(descriptor);
  errno = cause;
  // Some network file systems cannot sync a folder, and change one synchronously instead.
  if (result != 0 && cause != EINVAL) fail_system(folder, "fsync");
}

void make_folders(const fs::path& folder) {
  if (fs::is_directory(folder)) return;
  const fs::path parent = fs::absolute(folder).parent_path();
  make_folders(parent);
  if (::mkdir(folder.c_str(), 0777) != 0) {
    const int cause = errno;
    if (cause == EEXIST && fs::is_directory(folder)) return;
    errno = cause == EEXIST ? ENOTDIR : cause;
    fail_system(folder, "create the folder");
  }
  sync_folder(parent);
}

bool try_claim_folder(const fs::path& folder) {
  if (::mkdir(folder.c_str(), 0777) == 0) return true;
  if (errno != EEXIST) fail_system(folder, "create the folder");
  return false;
}

void claim_folder(const fs::path& folder) {
  if (try_claim_folder(folder) || (is_real_folder(folder) && names_in(folder).empty())) return;
  errno = EEXIST;
  fail_system(folder, "create the folder");
}

void rename_path(const fs::path& from, const fs::path& to) {
  if (try_rename(from, to)) return;
  const int cause = errno;
  if (cause == ENOENT && exists_now(to) && is_real_folder(to)) return;
  errno = cause;
  fail_to_rename(from, to);
}

void remove_path(const fs::path& path) {
  if (on_fresh_name(path, [&] { return std::remove(path.c_str()); }) != 0 && errno != ENOENT)
    fail_system(path, "remove");
}

bool is_real_folder(const fs::path& path) { return fs::is_directory(fs::symlink_status(path)); }

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code failure;
  if (!exists_now(folder)) return names;
  for (fs::directory_iterator entry(folder, failure), end; !failure && entry != end;
       entry.increment(failure)) {
    names.push_back(entry->path().filename().string());
  }
  if (failure && exists_now(folder)) {
    errno = failure.value();
    fail_system(folder, "list");
  }
  std::ranges::sort(names);
  return names;
}

bool try_link(const fs::path& from, const fs::path& to) {
  if (on_fresh_name(from, [&] { return ::link(from.c_str(), to.c_str()); }) == 0) return true;
  if (errno == EPERM || errno == EXDEV || errno == EMLINK || errno == EOPNOTSUPP ||
      errno == ENOSYS) {
    return false;
  }
  const int cause = errno;
  if (std::error_code unknown; cause == EEXIST && fs::equivalent(from, to, unknown)) return true;
  errno = cause;
  fail_system(from, fmt::format("link as {}", to.string()));
}

void link_or_copy(const fs::path& from, const fs::path& to) {
  const File source = File::open_to_read(from);
  if (try_link(from, to)) return;
  File copy = File::open_to_write(to);
  copy.copy_from(source, source.size());
  copy.sync();
}

}  // namespace shardkeep
