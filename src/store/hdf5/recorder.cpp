#include "store/hdf5/recorder.hpp"

#include <H5FDdevelop.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <new>

namespace shardkeep::hdf5 {

template <class Visit>
void Recorder::for_each_page(Range range, Visit visit) {
  for (auto at = range.begin; at < range.end;) {
    const auto bytes = std::min(page_bytes - at % page_bytes, range.end - at);
    visit(&pages_[at / page_bytes][at % page_bytes], at - range.begin, bytes);
    at += bytes;
  }
}

struct Recorder::Driver {
  struct Settings {
    Recorder* recorder;
  };
  struct OpenFile : H5FD_t {
    Recorder* recorder;
  };

  static Recorder& of(const H5FD_t* file) { return *static_cast<const OpenFile*>(file)->recorder; }
  static Range range_of(haddr_t address, std::size_t size) {
    return {static_cast<std::int64_t>(address), static_cast<std::int64_t>(address + size)};
  }

  static H5FD_t* open(const char*, unsigned, hid_t access, haddr_t) {
    const auto* settings = static_cast<const Settings*>(H5Pget_driver_info(access));
    return new (std::nothrow) OpenFile{{}, settings->recorder};
  }
  static herr_t close(H5FD_t* file) {
    delete static_cast<OpenFile*>(file);
    return 0;
  }
  static herr_t query(const H5FD_t*, unsigned long* flags) {
    *flags = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_DEFAULT_VFD_COMPATIBLE;
    return 0;
  }
  static haddr_t allocate(H5FD_t* file, H5FD_mem_t type, hid_t, hsize_t size) {
    Recorder& self = of(file);
    if (type == H5FD_MEM_DRAW && self.next_dataset_ > 0)
      return std::exchange(self.next_dataset_, 0);
    return std::exchange(self.end_, self.end_ + size);
  }
  static haddr_t get_end(const H5FD_t* file, H5FD_mem_t) { return of(file).end_; }
  static herr_t set_end(H5FD_t* file, H5FD_mem_t, haddr_t end) {
    of(file).end_ = end;
    return 0;
  }
  static herr_t read(H5FD_t* file, H5FD_mem_t, hid_t, haddr_t address, std::size_t size,
                     void* out) try {
    of(file).for_each_page(range_of(address, size), [&](const char* page, auto done, auto bytes) {
      std::memcpy(static_cast<char*>(out) + done, page, bytes);
    });
    return 0;
  } catch (const std::bad_alloc&) {
    return -1;
  }
  static herr_t write(H5FD_t* file, H5FD_mem_t, hid_t, haddr_t address, std::size_t size,
                      const void* in) try {
    of(file).written_.push_back(range_of(address, size));
    of(file).for_each_page(range_of(address, size), [&](char* page, auto done, auto bytes) {
      std::memcpy(page, static_cast<const char*>(in) + done, bytes);
    });
    return 0;
  } catch (const std::bad_alloc&) {
    return -1;
  }
};

Recorder::Recorder() {
  H5FD_class_t driver{};
  driver.version = H5FD_CLASS_VERSION;
  driver.value = 511;  // From the numbers that HDF5 leaves to unregistered drivers.
  driver.name = "shardkeep_recorder";
  driver.maxaddr = std::numeric_limits<std::int64_t>::max();
  driver.fc_degree = H5F_CLOSE_STRONG;
  driver.fapl_size = sizeof(Driver::Settings);
  driver.open = Driver::open;
  driver.close = Driver::close;
  driver.query = Driver::query;
  driver.alloc = Driver::allocate;
  driver.get_eoa = driver.get_eof = Driver::get_end;
  driver.set_eoa = Driver::set_end;
  driver.read = Driver::read;
  driver.write = Driver::write;
  // Keeps metadata and data in separate pools, as HDF5's own drivers do.
  constexpr H5FD_mem_t pools[] = H5FD_FLMAP_DICHOTOMY;  // NOLINT(*-avoid-c-arrays)
  std::ranges::copy(pools, driver.fl_map);
  driver_ = {H5FDregister(&driver), "H5FDregister"};
}

void Recorder::use_in(const Handle& access) {
  const Driver::Settings settings{this};
  check(H5Pset_driver(access.get(), driver_.get(), &settings), "H5Pset_driver");
}

void Recorder::copy_to(FileImage& image) {
  image.bytes = static_cast<std::int64_t>(end_);
  std::vector<std::int64_t> data = image.offsets;
  std::ranges::sort(data);
  // Extents with no dataset between them are joined, so that there are few.
  const auto can_join = [&](Range first, Range second) {
    const auto next_data = std::ranges::lower_bound(data, first.end);
    return second.begin <= first.end || (second.begin - first.end < page_bytes &&
                                         (next_data == data.end() || *next_data >= second.begin));
  };
  std::ranges::sort(written_);
  for (const Range range : written_) {
    if (!image.extents.empty() && can_join(image.extents.back(), range)) {
      image.extents.back().end = std::max(image.extents.back().end, range.end);
    } else {
      image.extents.push_back(range);
    }
  }
  for (const Range extent : image.extents) {
    for_each_page(extent,
                  [&](const char* page, auto, auto bytes) { image.metadata.append(page, bytes); });
  }
}

}  // namespace shardkeep::hdf5
