#include <set>

#include "support/counting.hpp"
#include "support/log.hpp"

namespace test {
namespace {

using Kind = sk::ErrorKind;

/// Versions 1 to 3, at the steps 1 to 3.
struct Damaging : Counting {
  Damaging() {
    options.every.steps = 1;
    options.log.level = sk::LogLevel::off;
    auto ckpt = open();
    train(ckpt, 1, 3);
    ckpt.close();
    sample.fill(0);
  }

  void damage(int version) const {
    on_rank_0([&] {
      const auto tensor = sk::Run(run).info(std::to_string(version)).tensors.back();
      flip_bit(run.version(version) / "model.h5", tensor.offset_bytes + tensor.bytes() - 1);
    });
  }
};

TEST_CASE_METHOD(Damaging, "every kind of damage is found by verify, and makes restore fall back") {
  const fs::path file = run.version(3) / "model.h5";
  const std::vector<std::function<void()>> kinds{
      [&] { flip_bit(file, sk::Run(run).info().tensors[0].offset_bytes); },
      [&] { flip_bit(run.version(3) / "manifest.json", 100); },
      [&] { fs::resize_file(file, fs::file_size(file) / 2); },
      [&] { fs::remove(file); },
      [&] { fs::remove_all(run.version(3)); },
      [&] {
        fs::copy_file(run.version(1) / "model.h5", file, fs::copy_options::overwrite_existing);
      }};
  const fs::path original = run.parent_path() / "original";
  on_rank_0([&] { fs::copy(run.version(3), original); });
  for (const auto& kind : kinds) {
    on_rank_0([&] {
      fs::remove_all(run.version(3));
      fs::copy(original, run.version(3));
      kind();
    });
    REQUIRE_FALSE(sk::Reader(MPI_COMM_WORLD, run).verify().damage.empty());
    std::optional<sk::Restored> restored;
    const std::string log =
        log_of([&] { restored = sk::Reader(MPI_COMM_WORLD, run).restore(state); });
    REQUIRE((restored->version == 2 && sample.holds(2) && counter.json == 2));
    REQUIRE(restored->passed_over.at(0).version == 3);
    if (rank_in() == 0) REQUIRE_THAT(log, ContainsSubstring("FELL BACK"));
    require_shared_error(Kind::damaged, {"v00000003"}, [&] { read_into(run.at("3"), state); });
  }
}

TEST_CASE_METHOD(Damaging, "verify finds a flipped bit in any byte that is in use") {
  if (size_of() > 1) SKIP("it needs one rank");
  const sk::Run inspector(run);
  std::set<std::int64_t> in_use;
  const auto use = [&](std::int64_t offset, std::int64_t bytes) {
    for (std::int64_t i = 0; i < bytes; ++i) in_use.insert(offset + i);
  };
  for (const auto& tensor : inspector.info().tensors) use(tensor.offset_bytes, tensor.bytes());
  for (const fs::path& path :
       {run.version(3) / "model.h5", run.version(3) / "manifest.json", run / "history.json"}) {
    const std::string bytes = text_of(path);
    for (std::int64_t offset = 0; offset < std::ssize(bytes); ++offset) {
      if (bytes[offset] == 0 && !in_use.contains(offset) && offset > 1000) continue;  // Padding.
      CAPTURE(path, offset);
      flip_bit(path, offset, static_cast<int>(offset % 8));
      REQUIRE_FALSE(inspector.verify().damage.empty());
      flip_bit(path, offset, static_cast<int>(offset % 8));
    }
  }
  REQUIRE(inspector.verify().damage.empty());
}

TEST_CASE_METHOD(Damaging, "a damaged version is kept for inspection, and does not count as kept") {
  damage(3);
  options.keep.last = 2;
  auto ckpt = open();
  REQUIRE(ckpt.restore(state).value().step == 2);
  train(ckpt, 3, 3);
  ckpt.close();
  REQUIRE(versions_in(run) == Versions{2, 3, 4});
  REQUIRE(sk::Run(run).info().parent == 2);
  REQUIRE(logged_steps(run) == Steps{1, 2, 3});
}

TEST_CASE_METHOD(Damaging, "a fallback reaches a snapshot, and never an abandoned version") {
  auto ckpt = open();
  ckpt.switch_to(1);
  ckpt.snapshot("first");
  ckpt.restore(state);
  train(ckpt, 2, 2);
  ckpt.wait();
  damage(4);
  on_rank_0([&] { fs::remove(run.version(1) / "model.h5"); });
  const sk::Restored restored = ckpt.restore(state).value();
  REQUIRE((restored.version == 1 && restored.passed_over.size() == 2 && sample.holds(1)));
  REQUIRE(sk::Run(run).verify().damage.empty());

  damage(1);  // The snapshot shares the file.
  require_shared_error(Kind::damaged, {"no version or snapshot is whole"},
                       [&] { ckpt.restore(state); });
}

TEST_CASE_METHOD(Damaging, "a mismatch causes no fallback") {
  auto ckpt = open();
  ckpt.restore(state);
  ckpt.save(Sample(MPI_COMM_WORLD).add("other", {3}, Layout::rows).state(), 4);
  require_shared_error(Kind::mismatch, {"version 4"}, [&] { ckpt.restore(state); });
}

TEST_CASE_METHOD(Damaging, "a lenient fallback leaves nothing of the failed attempt") {
  Sample late(MPI_COMM_WORLD);
  auto ckpt = open();
  ckpt.restore(state);
  state.add("late", late.add("x", {500}, Layout::rows).fill(4).component());
  ckpt.save(state, 4);
  damage(4);
  late.fill(0);
  REQUIRE(ckpt.restore(state, {.load = {.strict = false}}).value().version == 3);
  REQUIRE(late.holds(0));
}

TEST_CASE_METHOD(Counting,
                 "replicas that differ are caught at the first save, and by option at each") {
  if (size_of() == 1) SKIP("it needs several ranks");
  std::int32_t weight = rank_in() == size_of() - 1 ? 1 : 0;
  std::int32_t mean = rank_in() + 5;
  state.add("copied", [&](sk::Entries& entries) {
    entries.tensor("weight", sk::host_tensor(&weight, sk::DType::int32, {}));
    entries.tensor({.name = "mean", .buffer = true}, sk::host_tensor(&mean, sk::DType::int32, {}));
  });
  options.save_without_restore = true;
  for (const bool always : {false, true}) {
    options.always_check_replicas = always;
    auto ckpt = open();
    const auto refused = [&] {
      require_shared_error(Kind::misuse, {"copied/weight", "different bytes"},
                           [&] { ckpt.save(state, 1); });
    };
    refused();
    const auto own = std::exchange(weight, 7);
    ckpt.save(state, 2);
    weight = own;
    if (always) refused();
    ckpt.close();
  }
  mean = 0;
  read_into(run, state);
  REQUIRE(mean == rank_in() + 5);
}

}  // namespace
}  // namespace test
