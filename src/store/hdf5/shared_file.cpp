#include "store/hdf5/shared_file.hpp"

#include <H5FDdevelop.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.hpp"
#include "base/file_system.hpp"
#include "base/text.hpp"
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
  // ROMIO ignores that. Its data sieving rewrites the gaps between a rank's extents, and so can
  // undo what another rank has just written there.
  if (!tuned && hints.at("collective_buffering") == "false")
    hints.try_emplace("romio_cb_write", "disable");
  hints.try_emplace("romio_ds_write", "disable");
  return hints;
}

/// The hints that HDF5 passes with each call, or null if it does not tell.
MPI_Info info_of([[maybe_unused]] H5FD_t* file) {
  MPI_Info info = MPI_INFO_NULL;
#ifdef H5FD_CTL_GET_MPI_INFO_OPCODE  // Early releases of 1.14 lack it.
  void* place = static_cast<void*>(&info);
  check(H5FDctl(file, H5FD_CTL_GET_MPI_INFO_OPCODE, H5FD_CTL_FAIL_IF_UNKNOWN_FLAG, nullptr, &place),
        "H5FDctl");
#endif
  return info;
}

/// Open MPI 5 does not give ROMIO the hints of an open. HDF5 then takes over what ROMIO says is in
/// force, and passes that with each write. So the hints are put into HDF5's copy once more.
void repeat_hints(H5FD_t* file, const Hints& hints) {
  MPI_Info info = info_of(file);
  if (info == MPI_INFO_NULL) return;
  for (const auto& [key, value] : hints) MPI_Info_set(info, key.c_str(), value.c_str());
}

/// HDF5 ends a collective write by resetting the file's view, which is collective too. A rank whose
/// write fails skips that, and the others wait in it until this makes up for it. The hints must be
/// theirs: ROMIO broadcasts each, and one that is not received would spoil every later open.
void release_other_ranks(H5FD_t* file) {
  void* handle = nullptr;
  if (H5FDget_vfd_handle(file, H5P_FILE_ACCESS_DEFAULT, &handle) < 0) return;
  MPI_File_set_view(*static_cast<MPI_File*>(handle), 0, MPI_BYTE, MPI_BYTE, "native",
                    info_of(file));
}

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
  explicit Open(const fs::path& path) : name(path) {}

  MpiName name;
  H5FD_t* file = nullptr;  // Closing is collective, so nothing else does it.
  Handle transfer{H5Pcreate(H5P_DATASET_XFER), "H5Pcreate"};
};

SharedFile::SharedFile(MPI_Comm comm, const fs::path& path, const Hints& hints)
    : open_(std::make_unique<Open>(path)) {
  const Quiet quiet;
  const Handle access = file_access();
  check(H5Pset_fapl_mpio(access.get(), comm, Info(with_defaults(hints)).get()), "H5Pset_fapl_mpio");
  check(H5Pset_dxpl_mpio(open_->transfer.get(), H5FD_MPIO_COLLECTIVE), "H5Pset_dxpl_mpio");
  open_->file = H5FDopen(open_->name.get(), H5F_ACC_RDWR, access.get(), HADDR_UNDEF);
  if (open_->file == nullptr) fail_call("H5FDopen");
  repeat_hints(open_->file, with_defaults(hints));
  check(H5FDset_eoa(open_->file, H5FD_MEM_DRAW, std::numeric_limits<std::int64_t>::max()),
        "H5FDset_eoa");
}

SharedFile::~SharedFile() = default;

void SharedFile::write(std::span<const Extent> extents, const std::function<void()>& on_failure) {
  const Quiet quiet;
  std::vector<H5FD_mem_t> types(extents.size(), H5FD_MEM_DRAW);
  std::vector<haddr_t> addresses;
  std::vector<std::size_t> sizes;
  std::vector<const void*> buffers;
  for (const auto& [offset, bytes] : extents) {
    addresses.push_back(offset);
    sizes.push_back(bytes.size());
    buffers.push_back(bytes.data());
  }
  try {
    check(H5FDwrite_vector(open_->file, open_->transfer.get(), extents.size(), types.data(),
                           addresses.data(), sizes.data(), buffers.data()),
          "H5FDwrite_vector");
  } catch (const Error&) {
    on_failure();
    release_other_ranks(open_->file);
    throw;
  }
}

void SharedFile::close() {
  const Quiet quiet;
  check(H5FDclose(std::exchange(open_->file, nullptr)), "H5FDclose");
}

}  // namespace shardkeep::hdf5
