#include <array>

#include "support/counting.hpp"

namespace test {
namespace {

TEST_CASE_METHOD(Counting, "a hook that calls its Checkpointer gets an error, and may request") {
  std::optional<sk::Checkpointer> ckpt;
  int refusals = 0;
  const auto try_calls = [&] {
    const std::array<std::function<void()>, 5> calls{
        [&] { ckpt->snapshot("x"); }, [&] { ckpt->wait(); }, [&] { ckpt->close(); },
        [&] { ckpt->save(state, 9); }, [&] { ckpt->step(state, 9); }};
    for (const auto& call : calls) {
      try {
        call();
      } catch (const sk::Error& error) {
        refusals += error.kind() == sk::ErrorKind::misuse ? 1 : 0;
      }
    }
    ckpt->request_save();
  };
  options.hooks.on_save_start = [&](std::int64_t) { try_calls(); };
  options.hooks.on_commit = [&](sk::Version, std::int64_t) { try_calls(); };
  ckpt.emplace(open());
  REQUIRE(ckpt->save(state, 1) == 1);
  ckpt->save_async(state, 2);
  ckpt->close();
  REQUIRE(refusals == 4 * 5);
  REQUIRE(sk::Run(run).info().step == 2);
}

TEST_CASE("two names for one memory cannot take two different tensors") {
  const auto state_of = [](std::int32_t* first, std::int32_t* second, const sk::Shape& strides) {
    sk::State state;
    state.add("a", [=](sk::Entries& entries) {
      entries.tensor("w", sk::host_tensor(first, sk::DType::int32, {2, 2}));
    });
    state.add("b", [=](sk::Entries& entries) {
      entries.tensor("w", sk::host_tensor(second, sk::DType::int32, {2, 2}, strides));
    });
    return state;
  };
  std::array<std::int32_t, 4> plain{1, 2, 3, 4};
  std::array<std::int32_t, 4> transposed{1, 3, 2, 4};
  std::array<std::int32_t, 4> live{};
  const TempRun run;
  save_once(run, state_of(plain.data(), transposed.data(), {2, 1}));
  require_shared_error(sk::ErrorKind::mismatch, {"b/w", "a/w", "nothing was loaded"},
                       [&] { read_into(run, state_of(live.data(), live.data(), {2, 1})); });
  REQUIRE(live == std::array<std::int32_t, 4>{});
  read_into(run, state_of(live.data(), live.data(), {1, 2}));
  REQUIRE(live == plain);

  const TempRun equal;
  save_once(equal, state_of(plain.data(), plain.data(), {2, 1}));
  read_into(equal, state_of(live.data(), live.data(), {2, 1}));
  require_shared_error(sk::ErrorKind::mismatch, {"shares memory"},
                       [&] { read_into(equal, state_of(live.data(), live.data(), {1, 2})); });
}

TEST_CASE_METHOD(Counting, "a per-rank value that no restore would take is refused", "[large]") {
  Value value{sk::Json("small")};
  state.add("own", value, {{"*", sk::per_rank()}});
  options.keep.last = 1;
  auto ckpt = open();
  ckpt.save(state, 1);
  if (rank_in() == size_of() - 1) value.json = std::string(513 << 20, 'x');
  require_shared_error(sk::ErrorKind::misuse, {"own/state", "above the limit"},
                       [&] { ckpt.save(state, 2); });
  REQUIRE(ckpt.restore(state).value().version == 1);
  REQUIRE(value.json == "small");
}

TEST_CASE("a Reader that has been moved from is refused") {
  const TempRun run;
  sk::Reader first(MPI_COMM_WORLD, run);
  const sk::Reader second = std::move(first);
  // NOLINTNEXTLINE(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  require_error(sk::ErrorKind::misuse, {"moved from"}, [&] { (void)first.info(); });
}

}  // namespace
}  // namespace test
