#include "store/hdf5/image.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/json.hpp"
#include "layout/file_map.hpp"
#include "store/hdf5/recorder.hpp"

namespace shardkeep::hdf5 {
namespace {

void write_attribute(const Handle& object, const std::string& name, hid_t type, const void* value) {
  const Handle properties(H5Pcreate(H5P_ATTRIBUTE_CREATE), "H5Pcreate");
  check(H5Pset_char_encoding(properties.get(), H5T_CSET_UTF8), "H5Pset_char_encoding");
  const Handle attribute(H5Acreate2(object.get(), name.c_str(), type, space_of({}).get(),
                                    properties.get(), H5P_DEFAULT),
                         "H5Acreate2");
  check(H5Awrite(attribute.get(), type, value), "H5Awrite");
}

void write_text(const Handle& object, const std::string& name, const std::string& text) {
  const Handle type(H5Tcopy(H5T_C_S1), "H5Tcopy");
  check(H5Tset_size(type.get(), H5T_VARIABLE), "H5Tset_size");
  check(H5Tset_cset(type.get(), H5T_CSET_UTF8), "H5Tset_cset");
  const char* letters = text.c_str();
  write_attribute(object, name, type.get(), static_cast<const void*>(&letters));
}

/// Numbers, booleans and strings stay what they are, and the rest becomes JSON text.
void write_json(const Handle& object, const std::string& name, const Json& value) {
  const auto write = [&](DType dtype, auto number) {
    write_attribute(object, name, type_of(dtype).get(), &number);
  };
  if (value.is_boolean()) {
    write(DType::boolean, value.get<bool>());
  } else if (value.is_number_float()) {
    write(DType::float64, value.get<double>());
  } else if (value.is_number_unsigned() && value.get<std::int64_t>() < 0) {
    write(DType::uint64, value.get<std::uint64_t>());
  } else if (value.is_number()) {
    write(DType::int64, value.get<std::int64_t>());
  } else {
    write_text(object, name, value.is_string() ? value.get<std::string>() : to_text(value));
  }
}

class Builder {
 public:
  Builder(const FileSpec& spec, const Json& attributes, Recorder& recorder) : recorder_(recorder) {
    const Handle access = file_access();
    recorder.use_in(access);
    check(H5Pset_meta_block_size(access.get(), file_header_bytes), "H5Pset_meta_block_size");
    const Handle creation(H5Pcreate(H5P_FILE_CREATE), "H5Pcreate");
    check(H5Pset_obj_track_times(creation.get(), false), "H5Pset_obj_track_times");
    file_ = {H5Fcreate("image", H5F_ACC_TRUNC, creation.get(), access.get()), "H5Fcreate"};
    // What does not fit into the header follows the datasets that have their places.
    for (const DatasetSpec& one : spec.datasets) {
      if (one.offset > 0)
        recorder.skip_to(one.offset + volume(one.shape) * element_bytes(one.dtype));
    }

    check(H5Pset_create_intermediate_group(link_.get(), 1), "H5Pset_create_intermediate_group");
    check(H5Pset_char_encoding(link_.get(), H5T_CSET_UTF8), "H5Pset_char_encoding");
    check(H5Pset_layout(dataset_.get(), H5D_CONTIGUOUS), "H5Pset_layout");
    check(H5Pset_alloc_time(dataset_.get(), H5D_ALLOC_TIME_EARLY), "H5Pset_alloc_time");
    check(H5Pset_fill_time(dataset_.get(), H5D_FILL_TIME_NEVER), "H5Pset_fill_time");
    check(H5Pset_obj_track_times(dataset_.get(), false), "H5Pset_obj_track_times");
    for (const auto& [name, value] : attributes.items()) write_json(file_, name, value);
  }

  /// Returns the dataset's offset.
  std::int64_t add(const DatasetSpec& spec) {
    Handle& type = types_[spec.dtype];
    if (type.get() < 0) type = type_of(spec.dtype);
    const Handle opaque = spec.as_opaque ? Handle(H5Tcreate(H5T_OPAQUE, 1), "H5Tcreate") : Handle();
    recorder_.place_next_dataset(spec.offset);
    const Handle dataset(
        H5Dcreate2(file_.get(), spec.path.c_str(), (spec.as_opaque ? opaque : type).get(),
                   space_of(spec.shape).get(), link_.get(), dataset_.get(), H5P_DEFAULT),
        "H5Dcreate2");
    recorder_.place_next_dataset(0);
    if (lacks_hdf5_type(spec.dtype))
      write_text(dataset, "dtype", std::string(dtype_name(spec.dtype)));
    if (!spec.own_name.empty()) write_text(dataset, "own_name", spec.own_name);
    for (const auto& [name, value] : spec.attributes.items()) write_json(dataset, name, value);
    if (volume(spec.shape) == 0) return 0;
    const auto offset =
        check(static_cast<std::int64_t>(H5Dget_offset(dataset.get())), "H5Dget_offset");
    if (spec.offset > 0 && offset != spec.offset)
      fail(ErrorKind::unsupported, "this HDF5 puts {:?} at byte {}, and not at {}", spec.path,
           offset, spec.offset);
    return offset;
  }

  void add(const LinkSpec& link) {
    if (link.file.empty()) {
      check(H5Lcreate_hard(file_.get(), link.target.c_str(), file_.get(), link.path.c_str(),
                           link_.get(), H5P_DEFAULT),
            "H5Lcreate_hard");
    } else {
      check(H5Lcreate_external(link.file.c_str(), link.target.c_str(), file_.get(),
                               link.path.c_str(), link_.get(), H5P_DEFAULT),
            "H5Lcreate_external");
    }
  }

  void close() { check(H5Fclose(file_.release()), "H5Fclose"); }

 private:
  Recorder& recorder_;
  Handle file_;
  Handle link_{H5Pcreate(H5P_LINK_CREATE), "H5Pcreate"};
  Handle dataset_{H5Pcreate(H5P_DATASET_CREATE), "H5Pcreate"};
  std::map<DType, Handle> types_;
};

}  // namespace

std::vector<Extent> FileImage::metadata_extents() const {
  std::vector<Extent> result;
  auto rest = std::as_bytes(std::span(metadata));
  for (const Range extent : extents) {
    result.push_back({extent.begin, rest.first(extent.size())});
    rest = rest.subspan(extent.size());
  }
  return result;
}

bool FileImage::write_to(File& file) const {
  const bool reserved = file.reserve(bytes);
  for (const Extent& extent : metadata_extents()) file.write(extent.offset, extent.bytes);
  return reserved;
}

FileImage lay_out(const FileSpec& spec, const Json& attributes) {
  const Quiet quiet;
  Recorder recorder;
  FileImage image;
  Builder builder(spec, attributes, recorder);
  for (const DatasetSpec& dataset : spec.datasets) image.offsets.push_back(builder.add(dataset));
  for (const LinkSpec& link : spec.links) builder.add(link);
  builder.close();
  recorder.copy_to(image);
  return image;
}

}  // namespace shardkeep::hdf5
