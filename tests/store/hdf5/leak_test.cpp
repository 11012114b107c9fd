#include <hdf5.h>
#include <malloc.h>

#include "support/counting.hpp"

namespace test {
namespace {

/// HDF5 numbers the ids of one kind in order, so those between two fresh ones can be tried.
std::array<hid_t, 3> fresh_ids() {
  const std::array ids{H5Screate(H5S_SCALAR), H5Pcreate(H5P_FILE_ACCESS), H5Tcopy(H5T_NATIVE_INT)};
  for (const hid_t id : ids) H5Idec_ref(id);
  return ids;
}

TEST_CASE_METHOD(Counting, "200 saves and restores leave memory, descriptors and HDF5 ids flat") {
  if (size_of() != 2) SKIP("it needs two ranks");
  options.keep.last = 2;
  options.incremental.enabled = true;
  // With new attributes rank 0 lays the file out anew, which takes ids of every kind.
  options.metadata = {[saves = 0]() mutable { return sk::Json{{"saves", ++saves}}; }};
  auto ckpt = open();
  const auto cycle = [&](int times) {
    for (int i = 0; i < times; ++i) {
      sample.fill(i / 2);
      i % 2 == 0 ? (void)ckpt.save_async(state, i, {{"loss", i}}) : (void)ckpt.save(state, i);
      ckpt.restore(state);
      read_into(run, state);
    }
  };
  const auto descriptors = [] {
    return std::distance(fs::directory_iterator("/proc/self/fd"), {});
  };
  cycle(30);
  const auto first_ids = fresh_ids();
  const auto open_files = descriptors();
  const auto heap = mallinfo2().uordblks;
  cycle(200);
  REQUIRE(mallinfo2().uordblks < heap + (200 << 10));
  REQUIRE(descriptors() == open_files);
  REQUIRE(H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_ALL) == 0);
  const auto last_ids = fresh_ids();
  for (std::size_t kind = 0; kind < last_ids.size(); ++kind) {
    // The other ranks call HDF5 only in blocking saves, since this program uses it too.
    if (rank_in() == 0 || kind == 1)
      REQUIRE(last_ids[kind] > first_ids[kind] + (rank_in() == 0 ? 200 : 100));
    int valid = 0;
    for (hid_t id = first_ids[kind]; id < last_ids[kind]; ++id) valid += H5Iis_valid(id);
    REQUIRE(valid == 0);
  }
}

}  // namespace
}  // namespace test
