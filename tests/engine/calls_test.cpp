// What a save asks of MPI, seen through its profiling interface.
#include <atomic>

#include "comm/progress_timeout.hpp"
#include "support/job.hpp"

namespace {

std::atomic<int> control_calls = 0;
std::atomic<int> all_to_alls = 0;
std::atomic<int> collective_writes = 0;
std::atomic<int> independent_writes = 0;
std::vector<std::string> opened;

}  // namespace

// The library's own calls are all non-blocking, and HDF5's are not.
#define COUNTED(name, counting, parameters, arguments) \
  extern "C" int MPI_##name parameters {               \
    counting;                                          \
    return PMPI_##name arguments;                      \
  }
using Type = MPI_Datatype;
COUNTED(Iallreduce, ++control_calls,
        (const void* a, void* b, int c, Type d, MPI_Op e, MPI_Comm f, MPI_Request* g),
        (a, b, c, d, e, f, g))
COUNTED(Isend, control_calls += e == shardkeep::tree_tag ? 1 : 0,
        (const void* a, int b, Type c, int d, int e, MPI_Comm f, MPI_Request* g),
        (a, b, c, d, e, f, g))
COUNTED(Ialltoall, ++all_to_alls,
        (const void* a, int b, Type c, void* d, int e, Type f, MPI_Comm g, MPI_Request* h),
        (a, b, c, d, e, f, g, h))
COUNTED(File_write_at_all, ++collective_writes,
        (MPI_File a, MPI_Offset b, const void* c, int d, Type e, MPI_Status* f), (a, b, c, d, e, f))
COUNTED(File_write_at, ++independent_writes,
        (MPI_File a, MPI_Offset b, const void* c, int d, Type e, MPI_Status* f), (a, b, c, d, e, f))

extern "C" int MPI_File_open(MPI_Comm comm, const char* filename, int amode, MPI_Info info,
                             MPI_File* fh) {
  std::array<char, 32> value{};
  int found = 0;
  if (info != MPI_INFO_NULL)
    PMPI_Info_get(info, "striping_unit", value.size() - 1, value.data(), &found);
  if (found != 0)
    opened.push_back((std::filesystem::exists(filename) ? "open " : "create ") +
                     std::string(value.data()));
  return PMPI_File_open(comm, filename, amode, info, fh);
}

namespace test {
namespace {

TEST_CASE("a repeated save makes a constant number of control calls, and no all-to-all") {
  const auto counts = [](std::size_t tensors) {
    const TempRun run;
    Sample sample(MPI_COMM_WORLD);
    for (std::size_t i = 0; i < tensors; ++i)
      sample.add(std::to_string(i), {static_cast<std::int64_t>(tensors), 9},
                 all_layouts[i % all_layouts.size()]);
    sk::Options options = small_options();
    options.transfer.budget_bytes = 16 << 20;  // The ranks meet once in each round.
    sk::Checkpointer ckpt(MPI_COMM_WORLD, run, options);
    std::vector<int> made;
    for (int step = 1; step <= 3; ++step) {
      control_calls = all_to_alls = 0;
      ckpt.save(sample.state(), step);
      made.push_back(control_calls);
      // One for the claims, and one for the rows by id. A rank that is alone makes none.
      REQUIRE(all_to_alls == (step == 1 && size_of() > 1 ? 2 : 0));
    }
    return made;
  };
  const auto few = counts(all_layouts.size());
  REQUIRE((size_of() > 1 ? few[1] < few[0] : few[0] == 0));
  REQUIRE(few[2] == few[1]);
  REQUIRE(counts(60)[1] == few[1]);
}

TEST_CASE("by default all ranks write a run of blocks with one collective call, and none alone") {
  const auto writes_of = [](sk::Writer writer, int tensors, Layout layout) {
    const TempRun run;
    sk::Options options;
    options.transfer.writer = writer;
    Sample sample(MPI_COMM_WORLD);
    for (int i = 0; i < tensors; ++i) sample.add(std::to_string(i), {40, 9}, layout);
    sk::Checkpointer ckpt(MPI_COMM_WORLD, run, options);
    independent_writes = 0;
    ckpt.save(sample.fill(0).state(), 1);  // A job's first save also makes a trial write.
    collective_writes = 0;
    ckpt.save_async(sample.fill(1).state(), 2);
    ckpt.wait();
    read_into(run, sample.fill(2).state());
    REQUIRE(sample.holds(1));
    REQUIRE(independent_writes == 0);
    return collective_writes.load();
  };
  for (const Layout layout : all_layouts) REQUIRE(writes_of(sk::Transfer().writer, 1, layout) == 1);
  REQUIRE(writes_of(sk::Transfer().writer, 200, Layout::rows) == 1);
  REQUIRE(writes_of(sk::Writer::direct, 200, Layout::rows) == 0);
}

TEST_CASE("MPI-IO hints are in force when a file is created, and when it is written") {
  const TempRun run;
  auto options = small_options();
  options.transfer.hints = {{"striping_unit", "8192"}};
  Sample sample(MPI_COMM_WORLD);
  sk::Checkpointer(MPI_COMM_WORLD, run, options)
      .save(sample.add("x", {64, 64}, Layout::rows).fill(1).state(), 1);
  REQUIRE(opened == (rank_in() == 0 ? std::vector<std::string>{"create 8192", "open 8192"}
                                    : std::vector<std::string>{"open 8192"}));
  REQUIRE(sk::Run(run).info().tensors[0].offset_bytes % 8192 == 0);
}

}  // namespace
}  // namespace test
