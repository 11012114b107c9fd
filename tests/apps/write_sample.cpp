// write-sample RUN GENERATION [MEBIBYTES]: saves a version with known contents, for the tests that
// look at a run from outside.
#include <array>
#include <iostream>
#include <numeric>

#include "support/sample.hpp"

namespace sk = shardkeep;

namespace {

void write_sample(const std::string& run, int generation, std::int64_t mebibytes) {
  test::Sample sample(MPI_COMM_WORLD);
  sample.is_finite = generation > 2;
  for (int dtype = 0; dtype <= static_cast<int>(sk::DType::int7); ++dtype) {
    const auto type = static_cast<sk::DType>(dtype);
    sample.add(std::string(sk::dtype_name(type)), {7, 50}, test::Layout::columns, type);
  }
  sample.add("scalar", {}, test::Layout::replicated).add("empty", {0, 3}, test::Layout::rows);
  for (const char* name :
       {"embed.weight", "a/b", "a/b/c", "/", ".", "100%", "权重 é", "\x1b[31mred"}) {
    sample.add(name, {5}, test::Layout::flat);
  }
  if (mebibytes > 0) sample.add("stage", {4}, test::Layout::one_rank);
  sk::State state = sample.fill(generation).state();

  // The bits of 1, -2 and 0.5.
  std::array<std::uint16_t, 3> half{0x3c00, 0xc000, 0x3800};
  std::array<std::uint16_t, 3> brain{0x3f80, 0xc000, 0x3f00};
  std::vector<float> large(mebibytes << 18, 1);
  state.add(
      "other:part",
      [&](sk::Entries& entries) {
        entries.tensor("half", sk::host_tensor(half.data(), sk::DType::float16, {3}));
        entries.tensor("tied", sk::host_tensor(half.data(), sk::DType::float16, {3}));
        entries.tensor("private", sk::host_tensor(brain.data(), sk::DType::bfloat16, {3}));
        entries.tensor("large",
                       sk::host_tensor(large.data(), sk::DType::float32, {std::ssize(large)}));
        entries.value("shared", generation, {});
        entries.value("own", {{"rank", test::rank_in()}}, {});
      },
      {{"own", sk::per_rank()}}, sk::Names({{"private", "brain"}}));

  sk::Options options{
      .config = {{"limit", INFINITY}},
      .metadata = {[] { return sk::Json{{"config/json", {{"a", 1}}}, {"iteration", 7}}; }},
      .save_without_restore = true,
      .incremental = {.enabled = mebibytes > 0},
      .log = {sk::LogLevel::warning}};
  if (mebibytes == 0) options.transfer.block_bytes = 4096;
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, options);
  ckpt.save(state, 10L * generation, {{"loss", 1.0 / generation}});
  ckpt.close();
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  try {
    write_sample(argv[1], std::stoi(argv[2]), argc > 3 ? std::stoi(argv[3]) : 0);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
