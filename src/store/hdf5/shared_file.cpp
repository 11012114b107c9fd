#include "store/hdf5/shared_file.hpp"

#include <H5FDdevelop.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.hpp"
#include "base/text.hpp"
#include "comm/mpi_runtime.hpp"
#include "comm/watchdog.hpp"
#include "store/hdf5/handle.hpp"

namespace shardkeep::hdf5 {
namespace {

class Info {
 public:
  explicit Info(const Hints& hints) {
    MPI_Info_create(&info_);
    for (const auto& [key, value] : hints) MPI_Info_set(info_, key.c_str(), value.c_str());
  }
  Info(const Info&) = delete;
  Info& operator=(const Info&) = delete;
  ~Info() { MPI_Info_free(&info_); }

  [[nodiscard]] MPI_Info get() const { return info_; }

 private:
  MPI_Info info_ = MPI_INFO_NULL;
};

/// Owners of blocks have long contiguous runs already, so gathering them on aggregators again only
/// adds a copy. A caller who tunes the aggregators wants them, though.
Hints with_defaults(Hints hints) {
  const bool tuned =
      std::ranges::any_of(hints, [](const auto& hint) { return hint.first.starts_with("cb_"); });
  if (!tuned) hints.try_emplace("collective_buffering", "false");
  // ROMIO ignores that. Its data sieving rewrites the gaps between an aggregator's extents, and so
  // can undo what another rank has just written there.
  if (!tuned && hints.at("collective_buffering") == "false")
    hints.try_emplace("romio_cb_write", "disable");
  hints.try_emplace("romio_ds_write", "disable");
  return hints;
}

/// A hint that MPI-IO says is in force.
std::optional<std::string> hint_of(MPI_File file, const char* name) {
  MPI_Info info = MPI_INFO_NULL;
  if (MPI_File_get_info(file, &info) != MPI_SUCCESS) return std::nullopt;
  std::array<char, 32> value{};
  int found = 0;
  MPI_Info_get(info, name, value.size() - 1, value.data(), &found);
  MPI_Info_free(&info);
  return found != 0 ? std::optional<std::string>(value.data()) : std::nullopt;
}

/// Where Open MPI keeps a whole number among its settings, such as `fs_ufs_lock_algorithm`. Null
/// under another MPI, or if that component is not loaded. MPI's own interface for tools refuses to
/// change most of them, and the environment would change them for the whole program.
int* open_mpi_setting(const char* name) {
  using Find = int (*)(const char* name, int* index);
  using Get = int (*)(int index, void* place, void* source, const char** source_file);
  const auto find = reinterpret_cast<Find>(::dlsym(RTLD_DEFAULT, "mca_base_var_find_by_name"));
  const auto get = reinterpret_cast<Get>(::dlsym(RTLD_DEFAULT, "mca_base_var_get_value"));
  int index = 0;
  int* place = nullptr;
  if (find == nullptr || get == nullptr || find(name, &index) != 0) return nullptr;
  return get(index, static_cast<void*>(&place), nullptr, nullptr) == 0 ? place : nullptr;
}

/// While it lives, OMPIO opens files that it will never lock. On NFS it would lock the whole file
/// for each write, and no hint changes that.
class WithoutOmpioLocks {
 public:
  WithoutOmpioLocks() {
    constexpr int never = 1;
    if (setting_ != nullptr) before_ = std::exchange(*setting_, never);
  }
  WithoutOmpioLocks(const WithoutOmpioLocks&) = delete;
  WithoutOmpioLocks& operator=(const WithoutOmpioLocks&) = delete;
  ~WithoutOmpioLocks() {
    if (setting_ != nullptr) *setting_ = before_;
  }

 private:
  int* setting_ = open_mpi_setting("fs_ufs_lock_algorithm");
  int before_ = 0;
};

}  // namespace

/// A name for a file that MPI-IO can take. ROMIO reads a colon as the end of a driver's name, so
/// such a path goes through a descriptor of its folder.
class MpiName {
 public:
  explicit MpiName(const fs::path& path) : name_(path) {
    if (name_.find(':') == std::string::npos) return;
    folder_ = ::open(path.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder_ >= 0) name_ = fmt::format("/proc/self/fd/{}/{}", folder_, path.filename().string());
  }
  MpiName(const MpiName&) = delete;
  MpiName& operator=(const MpiName&) = delete;
  ~MpiName() {
    if (folder_ >= 0) ::close(folder_);
  }

  [[nodiscard]] const char* get() const { return name_.c_str(); }

 private:
  std::string name_;
  int folder_ = -1;
};

void create_with_hints(const fs::path& path, const Hints& hints) {
  const MpiName name(path);
  MPI_File file = MPI_FILE_NULL;
  check_mpi(MPI_File_open(MPI_COMM_SELF, name.get(), MPI_MODE_CREATE | MPI_MODE_WRONLY,
                          Info(hints).get(), &file),
            "MPI_File_open", path);
  check_mpi(MPI_File_close(&file), "MPI_File_close", path);
}

bool asks_for_stripes(const Hints& hints) {
  return hints.contains("striping_factor") || hints.contains("striping_unit");
}

std::string ignored_striping(const fs::path& path, const Hints& hints) {
  const auto asked = [&](const char* name) {
    return hints.contains(name) ? parse_integer(hints.at(name)).value_or(0) : 0;
  };
  const auto count = asked("striping_factor");
  const auto bytes = asked("striping_unit");
  const auto stripes = stripes_of(path);
  // Elsewhere the unit still aligns the tensors.
  if (!stripes) {
    if (count == 0) return {};
    return "the hint striping_factor is ignored: this file system shows no Lustre stripes";
  }
  const bool count_holds =
      count == 0 || count == stripes->count || (count < 0 && stripes->count > 1);
  if (count_holds && (bytes == 0 || bytes == stripes->bytes)) return {};
  return fmt::format(
      "the striping hints are ignored, as by an MPI that was built without Lustre; stripe the "
      "run's "
      "folder yourself: lfs setstripe -c {} -S {} RUN",
      count, bytes);
}

struct SharedFile::Open {
  Open(const fs::path& path, const Hints& given) : name(path), hints(with_defaults(given)) {}

  MpiName name;
  Hints hints;
  H5FD_t* file = nullptr;  // Closing is collective, so nothing else does it.
  MPI_File handle = MPI_FILE_NULL;
};

SharedFile::SharedFile(MPI_Comm comm, const fs::path& path, const Hints& hints,
                       const MpiIoTraits* unlocked, FileSystemKind kind)
    : open_(std::make_unique<Open>(path, hints)) {
  const Quiet quiet;
  const Info info(open_->hints);
  const Handle access = file_access();
  check(H5Pset_fapl_mpio(access.get(), comm, info.get()), "H5Pset_fapl_mpio");
  std::string name = open_->name.get();
  std::optional<WithoutOmpioLocks> without_locks;
  if (unlocked != nullptr && !unlocked->is_romio) without_locks.emplace();
  // ROMIO's driver for NFS locks each write, and its plain one does not.
  if (unlocked != nullptr && unlocked->is_romio && kind == FileSystemKind::nfs)
    name.insert(0, "ufs:");
  open_->file = H5FDopen(name.c_str(), H5F_ACC_RDWR, access.get(), HADDR_UNDEF);
  if (open_->file == nullptr) fail_call("H5FDopen");
  void* handle = nullptr;
  check(H5FDget_vfd_handle(open_->file, H5P_FILE_ACCESS_DEFAULT, &handle), "H5FDget_vfd_handle");
  open_->handle = *static_cast<MPI_File*>(handle);
  // The program may have made errors fatal for all files.
  MPI_File_set_errhandler(open_->handle, MPI_ERRORS_RETURN);
  // Open MPI 5 does not give ROMIO the hints of an open.
  if (traits().is_romio) {
    check_mpi(MPI_File_set_view(open_->handle, 0, MPI_BYTE, MPI_BYTE, "native", info.get()),
              "MPI_File_set_view");
  }
}

SharedFile::~SharedFile() = default;

MpiIoTraits SharedFile::traits() const {
  if (const auto buffering = hint_of(open_->handle, "romio_cb_write"))
    return {true, *buffering == "disable"};
  // Of OMPIO's components for collective calls, only this one passes the system's count on.
  const int* priority = open_mpi_setting("fcoll_individual_priority");
  const auto buffering = open_->hints.find("collective_buffering");
  return {false, priority != nullptr && *priority > 0 && buffering != open_->hints.end() &&
                     buffering->second == "false"};
}

void SharedFile::write(Extent extent) {
  const auto bytes = static_cast<int>(extent.bytes.size());  // At most a round.
  MPI_Status status{};
  errno = 0;
  const int code = MPI_File_write_at_all(open_->handle, extent.offset, extent.bytes.data(), bytes,
                                         MPI_BYTE, &status);
  const int cause = errno;
  int count = 0;
  if (code == MPI_SUCCESS && bytes > 0) MPI_Get_count(&status, MPI_BYTE, &count);
  if (code == MPI_SUCCESS && count == bytes) return;
  errno = cause;
  if (is_storage_failure(cause)) fail_system({}, "write");
  check_mpi(code, "a write of MPI-IO");
  fail(ErrorKind::io, "MPI-IO wrote {} of {} bytes at byte {}", count, bytes, extent.offset);
}

void SharedFile::close() {
  const Quiet quiet;
  check(H5FDclose(std::exchange(open_->file, nullptr)), "H5FDclose");
}

}  // namespace shardkeep::hdf5
