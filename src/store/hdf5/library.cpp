#include "store/hdf5/library.hpp"

#include <H5FDdevelop.h>

#include <cstdlib>
#include <mutex>

#include "base/error.hpp"
#include "base/process.hpp"
#include "store/hdf5/handle.hpp"

namespace shardkeep::hdf5 {

void start_library() {
  static std::once_flag started;
  std::call_once(started, [] {
    // A forked child must not shut HDF5 down: it may have inherited its lock, or a shared file.
    static const HomeProcess home;
    if (H5dont_atexit() >= 0) {
      std::atexit([] {
        if (!home.in_forked_child()) H5close();
      });
    }
    check(H5open(), "H5open");
  });
}

bool is_thread_safe() {
  hbool_t safe = false;
  return H5is_library_threadsafe(&safe) >= 0 && safe;
}

const void* address_in_library() { return reinterpret_cast<const void*>(&H5FDget_vfd_handle); }

std::string library_version() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  check(H5get_libversion(&major, &minor, &release), "H5get_libversion");
  return fmt::format("{}.{}.{}, parallel", major, minor, release);
}

}  // namespace shardkeep::hdf5
