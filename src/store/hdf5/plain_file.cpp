#include "store/hdf5/plain_file.hpp"

#include <cstring>

#include "base/error.hpp"
#include "layout/region.hpp"
#include "store/hdf5/handle.hpp"

namespace shardkeep::hdf5 {
namespace {

template <class Read>
auto reading(const fs::path& path, Read read) {
  const Quiet quiet;
  try {
    return read();
  } catch (const Error& error) {
    fail_at(path, error.kind() == ErrorKind::io ? ErrorKind::damaged : error.kind(), "{}",
            error.cause());
  }
}

Json read_attribute(hid_t object, const std::string& name) {
  const Handle attribute(H5Aopen(object, name.c_str(), H5P_DEFAULT), "H5Aopen");
  const Handle type(H5Aget_type(attribute.get()), "H5Aget_type");
  const Handle space(H5Aget_space(attribute.get()), "H5Aget_space");
  const auto read = [&](hid_t as, auto value) {
    check(H5Aread(attribute.get(), as, static_cast<void*>(&value)), "H5Aread");
    return value;
  };
  const H5T_class_t kind =
      H5Sget_simple_extent_npoints(space.get()) == 1 ? H5Tget_class(type.get()) : H5T_NO_CLASS;
  if (kind == H5T_INTEGER) return read(H5T_NATIVE_INT64, std::int64_t{});
  if (kind == H5T_FLOAT) return read(H5T_NATIVE_DOUBLE, 0.0);
  if (kind == H5T_ENUM) return read(type_of(DType::boolean).get(), std::int8_t{}) != 0;
  if (kind != H5T_STRING)
    fail(ErrorKind::unsupported, "the attribute {:?} is not one number or string", name);
  if (H5Tis_variable_str(type.get()) > 0) {
    const std::unique_ptr<char, decltype(&H5free_memory)> text(
        read(type.get(), static_cast<char*>(nullptr)), H5free_memory);
    return text ? text.get() : "";
  }
  std::vector<char> text(H5Tget_size(type.get()) + 1);
  check(H5Aread(attribute.get(), type.get(), text.data()), "H5Aread");
  return text.data();
}

Json attributes_of(hid_t object) {
  std::vector<std::string> names;
  const auto note = [](hid_t, const char* name, const H5A_info_t*, void* out) -> herr_t {
    static_cast<std::vector<std::string>*>(out)->emplace_back(name);
    return 0;
  };
  check(H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_INC, nullptr, note, &names), "H5Aiterate2");
  Json all = Json::object();
  for (const auto& name : names) all[name] = read_attribute(object, name);
  return all;
}

PlainDataset describe(hid_t file, const std::string& path) {
  const Handle dataset(H5Dopen2(file, path.c_str(), H5P_DEFAULT), "H5Dopen2");
  const Handle type(H5Dget_type(dataset.get()), "H5Dget_type");
  const Handle space(H5Dget_space(dataset.get()), "H5Dget_space");
  const Handle creation(H5Dget_create_plist(dataset.get()), "H5Dget_create_plist");
  if (H5Pget_external_count(creation.get()) != 0 || H5Pget_layout(creation.get()) == H5D_VIRTUAL) {
    fail(ErrorKind::unsupported, "the bytes of {:?} are in other files", path);
  }
  std::vector<hsize_t> sizes(
      check(H5Sget_simple_extent_ndims(space.get()), "H5Sget_simple_extent_ndims"));
  check(H5Sget_simple_extent_dims(space.get(), sizes.data(), nullptr), "H5Sget_simple_extent_dims");
  PlainDataset result{.path = path,
                      .shape = {sizes.begin(), sizes.end()},
                      .attributes = attributes_of(dataset.get())};
  const bool is_opaque = H5Tget_class(type.get()) == H5T_OPAQUE && H5Tget_size(type.get()) == 1;
  for (auto dtype = DType::boolean; !is_opaque;
       dtype = static_cast<DType>(static_cast<int>(dtype) + 1)) {
    if (lacks_hdf5_type(dtype))
      fail(ErrorKind::unsupported, "{:?} has a type that is not a tensor's", path);
    if (H5Tequal(type.get(), type_of(dtype).get()) <= 0) continue;
    result.dtype = dtype;
    break;
  }
  if (const auto problem = shape_problem(result.shape, result.dtype))
    fail(ErrorKind::damaged, "{}: {}", path, *problem);
  return result;
}

}  // namespace

struct PlainReader::Open {
  Handle file;
};

PlainReader::PlainReader(const fs::path& path) : path_(path), open_(std::make_unique<Open>()) {
  (void)File::open_to_read(fs::weakly_canonical(path));  // Its errors say more than HDF5's.
  reading(path, [&] {
    const Handle access(H5Pcreate(H5P_FILE_ACCESS), "H5Pcreate");
    check(H5Pset_file_locking(access.get(), false, true), "H5Pset_file_locking");
    open_->file = {H5Fopen(path.c_str(), H5F_ACC_RDONLY, access.get()), "H5Fopen"};
  });
}

PlainReader::~PlainReader() = default;

Json PlainReader::attributes() const {
  return reading(path_, [&] { return attributes_of(open_->file.get()); });
}

std::vector<PlainDataset> PlainReader::datasets() const {
  return reading(path_, [&] {
    std::vector<std::string> paths;
    const auto note = [](hid_t, const char* name, const H5O_info2_t* info, void* out) -> herr_t {
      if (info->type == H5O_TYPE_DATASET)
        static_cast<std::vector<std::string>*>(out)->emplace_back(name);
      return 0;
    };
    check(H5Ovisit3(open_->file.get(), H5_INDEX_NAME, H5_ITER_INC, note, &paths, H5O_INFO_BASIC),
          "H5Ovisit3");
    std::vector<PlainDataset> all;
    all.reserve(paths.size());
    for (const auto& path : paths) all.push_back(describe(open_->file.get(), path));
    return all;
  });
}

void PlainReader::read(const PlainDataset& wanted, std::int64_t offset_bytes,
                       std::span<std::byte> out) const {
  if (out.empty()) return;
  reading(path_, [&] {
    const Handle dataset(H5Dopen2(open_->file.get(), wanted.path.c_str(), H5P_DEFAULT), "H5Dopen2");
    const Handle type(H5Dget_type(dataset.get()), "H5Dget_type");
    // It reads the whole rows that the range touches.
    const auto row_bytes = volume(wanted.shape) / (wanted.shape.empty() ? 1 : wanted.shape[0]) *
                           element_bytes(wanted.dtype);
    const Range rows{offset_bytes / row_bytes,
                     (offset_bytes + std::ssize(out) + row_bytes - 1) / row_bytes};
    const Handle space = space_of(wanted.shape);
    Shape shape = wanted.shape;
    if (!shape.empty()) {
      shape[0] = rows.size();
      std::vector<hsize_t> start(shape.size());
      start[0] = rows.begin;
      const std::vector<hsize_t> count(shape.begin(), shape.end());
      check(H5Sselect_hyperslab(space.get(), H5S_SELECT_SET, start.data(), nullptr, count.data(),
                                nullptr),
            "H5Sselect_hyperslab");
    }
    std::vector<std::byte> bytes(rows.size() * row_bytes);
    check(H5Dread(dataset.get(), type.get(), space_of(shape).get(), space.get(), H5P_DEFAULT,
                  bytes.data()),
          "H5Dread");
    std::memcpy(out.data(), &bytes[offset_bytes % row_bytes], out.size());
  });
}

}  // namespace shardkeep::hdf5
