// The HDF5 layer, checked through HDF5's own serial reader.
#include "store/hdf5/gate.hpp"
#include "store/hdf5/handle.hpp"
#include "store/hdf5/image.hpp"
#include "store/hdf5/shared_file.hpp"
#include "support/job.hpp"

namespace test {
namespace {

namespace h5 = sk::hdf5;

std::string dataset_in(const fs::path& path, const std::string& name) {
  const h5::Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT), "H5Fopen");
  const h5::Handle dataset(H5Dopen2(file.get(), name.c_str(), H5P_DEFAULT), "H5Dopen2");
  const h5::Handle type(H5Dget_type(dataset.get()), "H5Dget_type");
  std::string bytes(H5Dget_storage_size(dataset.get()), '?');
  h5::check(H5Dread(dataset.get(), type.get(), H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()),
            "H5Dread");
  return bytes;
}

TEST_CASE("bytes at an image's offsets are its datasets, and touch none of its metadata",
          "[hdf5]") {
  h5::FileSpec spec{.datasets = {}, .links = {{"twin", "group/t3", {}}}};
  for (int i = 0; i < 300; ++i) {
    spec.datasets.push_back({"group/t" + std::to_string(i), sk::DType::int16, {i, 5}});
    if (i >= 200) spec.datasets.back().offset = std::int64_t{4096} * (i - 199);
  }
  const h5::FileImage image = h5::lay_out(spec, {{"note", "text"}});
  const TempFolder folder;
  sk::File file = sk::File::open_to_write(folder.path() / "x.h5");
  image.write_to(file);
  REQUIRE(file.size() == image.bytes);
  const auto wanted = [](std::size_t i) { return std::string(10 * i, static_cast<char>(i)); };
  for (int i = 0; i < 300; ++i) {
    if (i >= 200) REQUIRE(image.offsets[i] == spec.datasets[i].offset);
    file.write(image.offsets[i], wanted(i));
  }
  for (const auto& [offset, bytes] : image.metadata_extents()) {
    std::vector<std::byte> found(bytes.size());
    file.read(offset, found);
    REQUIRE(std::ranges::equal(found, bytes));
  }
  for (int i = 1; i < 300; i += 7)
    REQUIRE(dataset_in(file.path(), spec.datasets[i].path) == wanted(i));
  REQUIRE(dataset_in(file.path(), "twin") == wanted(3));
}

TEST_CASE("a call that HDF5 refuses is an error with its name, and leaks no id", "[hdf5]") {
  h5::FileSpec spec;
  spec.datasets.assign(2, {"twice", sk::DType::uint8, {1}});
  require_error(sk::ErrorKind::io, {"H5Dcreate2", "exists"},
                [&] { (void)h5::lay_out(spec, sk::Json::object()); });
  REQUIRE(H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_ALL) == 0);
}

TEST_CASE("a program that calls HDF5 is known as such, and saves in the background beside that") {
  REQUIRE(h5::other_uses().hdf5);
  const TempRun run;
  const TempRun output;
  Sample sample(MPI_COMM_WORLD);
  sample.add("x", {40, 9}, Layout::rows);
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, small_options());
  for (int step = 1; step <= 20; ++step) {
    ckpt.save_async(sample.fill(step).state(), step);
    for (int repeat = 0; repeat < 3; ++repeat) {
      const h5::Handle access = h5::file_access();
      h5::check(H5Pset_fapl_mpio(access.get(), MPI_COMM_WORLD, MPI_INFO_NULL), "H5Pset_fapl_mpio");
      h5::check(H5Fclose(H5Fcreate(output.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access.get())),
                "H5Fclose");
    }
  }
  ckpt.wait();
  read_into(run, sample.fill(0).state());
  REQUIRE(sample.holds(20));
}

TEST_CASE("ranks that write small extents in turn lose none of each other's", "[hdf5]") {
  const TempRun path;
  constexpr int extent_bytes = 100;
  const int extents = 60 * size_of();
  on_rank_0([&] { put(path, std::string(std::size_t{extent_bytes} * extents, '.')); });
  for (int repeat = 0; repeat < 20; ++repeat) {
    std::string wanted;
    for (int i = 0; i < extents; ++i)
      wanted.append(extent_bytes, static_cast<char>('a' + (i + repeat) % 26));
    std::vector<sk::Extent> mine;
    for (std::int64_t i = rank_in(); i < extents; i += size_of())
      mine.push_back({i * extent_bytes,
                      std::as_bytes(std::span(wanted)).subspan(i * extent_bytes, extent_bytes)});

    h5::SharedFile file(MPI_COMM_WORLD, path, {});
    const auto before = bytes_counted("wchar:");
    for (const sk::Extent& extent : mine) file.write(extent);
    file.write({});
    // Data sieving would write the gaps too, which is how it loses what others have put there.
    REQUIRE(bytes_counted("wchar:") - before < std::ssize(mine) * extent_bytes * 11 / 10);
    file.close();
    idle_barrier();
    REQUIRE((text_of(path) == wanted));
    idle_barrier();
  }
}

}  // namespace
}  // namespace test
