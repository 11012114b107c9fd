#include "state/agreement.hpp"
#include "support/job.hpp"

namespace test {
namespace {

TEST_CASE("a value reaches rank 0's manifest without a copy") {
  sk::Json items(std::vector<int>(1000, 7));
  const sk::Json* first_item = &items[0];
  sk::State state;
  state.add("list", [&](sk::Entries& entries) { entries.value("v", std::move(items), {}); });
  sk::Comm comm(MPI_COMM_WORLD, 60);
  const auto values = sk::gather_values(comm, sk::walk_to_save(state, comm.rank()).values);
  if (comm.is_root()) REQUIRE(&values.at("list").at("v")[0] == first_item);
}

TEST_CASE("a tensor with many names is loaded if any one of them is stored") {
  constexpr int names = 2000;
  const auto named = [](std::int32_t& number, int first, int end) {
    sk::State state;
    state.add("tied", [&number, first, end](sk::Entries& entries) {
      for (int name = first; name < end; ++name)
        entries.tensor(std::to_string(name), sk::host_tensor(&number, sk::DType::int32, {}));
    });
    return state;
  };
  for (const auto& [first, end] : {std::pair{0, names}, {7, 8}}) {
    std::int32_t saved = 5;
    std::int32_t live = 0;
    const TempRun run;
    save_once(run, named(saved, first, end));
    REQUIRE(read_into(run, named(live, 0, names)).loaded.size() == names);
    REQUIRE(live == saved);
  }
}

}  // namespace
}  // namespace test
