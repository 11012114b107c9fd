#include <shardkeep/formats.hpp>

#include "base/folder.hpp"
#include "support/job.hpp"

namespace test {
namespace {

TEST_CASE("C++ writes a config beside weights only if it is told to skip the check") {
  const TempRun run;
  const auto hub = run.parent_path() / "hub";
  on_rank_0([&] {
    sk::make_folders(hub);
    sk::write_file(hub / "config.json", R"({"dtype": "float16"})");
  });
  float weight = 1;
  sk::State state;
  state.add("model", [&](sk::Entries& entries) {
    entries.tensor("w", sk::host_tensor(&weight, sk::DType::float32, {1}));
  });
  sk::Options options = small_options();
  options.provenance.model_folder = hub;
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, options);
  ckpt.save(state, 1);
  ckpt.close();
  on_rank_0([&] {
    const auto out = run.parent_path() / "out/";
    require_error(sk::ErrorKind::unsupported, {"shardkeep export", "unchecked"},
                  [&] { sk::export_version(sk::Run(run), "", out); });
    REQUIRE(!exists(out));
    sk::export_version(sk::Run(run), "", out, {.unchecked = true});
    REQUIRE(sk::read_file(out / "config.json", 100) == R"({"dtype": "float32"})");
  });
}

}  // namespace
}  // namespace test
