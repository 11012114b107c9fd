#include <hdf5.h>

#include "support/counting.hpp"

namespace {
bool hdf5_claims_a_lock = true;
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" herr_t H5is_library_threadsafe(hbool_t* is_ts) {
  *is_ts = hdf5_claims_a_lock;
  return 0;
}

namespace test {
namespace {

TEST_CASE_METHOD(Counting, "a periodic saver is refused beside a program's HDF5 that has no lock") {
  std::mutex mutex;
  hdf5_claims_a_lock = false;
  auto ckpt = open();
  hdf5_claims_a_lock = true;
  require_shared_error(sk::ErrorKind::misuse, {"thread-safe HDF5"}, [&] {
    const sk::PeriodicSaver saver(std::move(ckpt), state, mutex, std::chrono::seconds(1));
  });
}

}  // namespace
}  // namespace test
