#include "store/hdf5/shared_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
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
  return hints;
}

/// HDF5 ends a collective write by resetting the file's view, which is collective too. A rank whose
/// write fails skips that, and the others wait in it until this makes up for it.
void release_other_ranks(hid_t file) {
  void* handle = nullptr;
  if (H5Fget_vfd_handle(file, H5P_DEFAULT, &handle) < 0) return;
  MPI_File_set_view(*static_cast<MPI_File*>(handle), 0, MPI_BYTE, MPI_BYTE, "native",
                    MPI_INFO_NULL);
}

void check_mpi(int code, const fs::path& path, std::string_view call) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  fail_at(path, ErrorKind::io, "{} failed: {}", call, text.data());
}

/// Selects ranges of a dataspace's elements, given in rising order.
void select(const Handle& space, const Shape& shape, const std::vector<Range>& ranges) {
  if (ranges.size() == 1 && ranges[0].size() == volume(shape)) return;  // All is the default.
  check(H5Sselect_none(space.get()), "H5Sselect_none");
  const std::vector<hsize_t> once(shape.size(), 1);
  for (const Range range : ranges) {
    for (const Box& box : boxes_of({whole_box(shape), range})) {
      const std::vector<hsize_t> start(box.offset.begin(), box.offset.end());
      const std::vector<hsize_t> block(box.shape.begin(), box.shape.end());
      check(H5Sselect_hyperslab(space.get(), H5S_SELECT_OR, start.data(), nullptr, once.data(),
                                block.data()),
            "H5Sselect_hyperslab");
    }
  }
}

void extend(std::vector<Range>& ranges, std::int64_t begin, std::int64_t size) {
  if (!ranges.empty() && begin < ranges.back().end) {
    fail(ErrorKind::misuse, "the segments of a write are out of order");
  }
  if (!ranges.empty() && ranges.back().end == begin) {
    ranges.back().end += size;
  } else {
    ranges.push_back({begin, begin + size});
  }
}

/// The arguments of `H5Dwrite_multi`.
struct Batch {
  void add(hid_t file, hid_t type, const DatasetWrite& write) {
    const DatasetSpec& spec = *write.dataset;
    const auto size = element_bytes(spec.dtype);
    static constexpr std::byte nothing{};
    const std::byte* base = write.segments.empty() ? &nothing : write.segments[0].bytes.data();
    std::vector<Range> in_file;
    std::vector<Range> in_memory;
    for (const Segment& segment : write.segments) {
      extend(in_file, segment.offset_bytes / size, std::ssize(segment.bytes) / size);
      extend(in_memory, (segment.bytes.data() - base) / size, std::ssize(segment.bytes) / size);
    }
    const Shape buffer_shape{in_memory.empty() ? 1 : in_memory.back().end};
    datasets.push_back(keep({H5Dopen2(file, spec.path.c_str(), H5P_DEFAULT), "H5Dopen2"}));
    file_spaces.push_back(keep(space_of(spec.shape)));
    select(handles.back(), spec.shape, in_file);
    memory_spaces.push_back(keep(space_of(buffer_shape)));
    select(handles.back(), buffer_shape, in_memory);
    types.push_back(type);
    buffers.push_back(base);
  }

  hid_t keep(Handle handle) { return handles.emplace_back(std::move(handle)).get(); }

  std::vector<Handle> handles;
  std::vector<hid_t> datasets;
  std::vector<hid_t> types;
  std::vector<hid_t> memory_spaces;
  std::vector<hid_t> file_spaces;
  std::vector<const void*> buffers;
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
            path, "MPI_File_open");
  check_mpi(MPI_File_close(&file), path, "MPI_File_close");
}

struct SharedFile::Open {
  explicit Open(const fs::path& path) : name(path) {}

  MpiName name;
  Handle file;
  Handle transfer{H5Pcreate(H5P_DATASET_XFER), "H5Pcreate"};
  std::map<DType, Handle> types;
};

SharedFile::SharedFile(MPI_Comm comm, const fs::path& path, const Hints& hints)
    : open_(std::make_unique<Open>(path)) {
  const Quiet quiet;
  const Handle access = file_access();
  check(H5Pset_fapl_mpio(access.get(), comm, Info(with_defaults(hints)).get()), "H5Pset_fapl_mpio");
  // Rank 0 reads the metadata for all, which spares the file system a storm of small reads.
  check(H5Pset_all_coll_metadata_ops(access.get(), true), "H5Pset_all_coll_metadata_ops");
  check(H5Pset_dxpl_mpio(open_->transfer.get(), H5FD_MPIO_COLLECTIVE), "H5Pset_dxpl_mpio");
  open_->file = {H5Fopen(open_->name.get(), H5F_ACC_RDWR, access.get()), "H5Fopen"};
}

SharedFile::SharedFile(SharedFile&&) noexcept = default;
SharedFile& SharedFile::operator=(SharedFile&&) noexcept = default;
SharedFile::~SharedFile() = default;

void SharedFile::write(const std::vector<DatasetWrite>& writes,
                       const std::function<void()>& on_failure) {
  const Quiet quiet;
  Batch batch;
  for (const DatasetWrite& write : writes) {
    Handle& type = open_->types[write.dataset->dtype];
    if (type.get() < 0) type = type_of(write.dataset->dtype);
    batch.add(open_->file.get(), type.get(), write);
  }
  try {
    check(H5Dwrite_multi(writes.size(), batch.datasets.data(), batch.types.data(),
                         batch.memory_spaces.data(), batch.file_spaces.data(),
                         open_->transfer.get(), batch.buffers.data()),
          "H5Dwrite_multi");
  } catch (const Error&) {
    on_failure();
    release_other_ranks(open_->file.get());
    throw;
  }
  std::uint32_t local_cause = 0;
  std::uint32_t global_cause = 0;
  check(H5Pget_mpio_no_collective_cause(open_->transfer.get(), &local_cause, &global_cause),
        "H5Pget_mpio_no_collective_cause");
  if (global_cause != H5D_MPIO_COLLECTIVE) {
    fail(ErrorKind::io, "HDF5 did not write collectively (its cause is {:#x})", global_cause);
  }
}

void SharedFile::close() {
  const Quiet quiet;
  check(H5Fclose(open_->file.release()), "H5Fclose");
}

}  // namespace shardkeep::hdf5
