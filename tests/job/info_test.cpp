// `info` describes the save that `restore` takes.
#include "support/local.hpp"

namespace test {
namespace {

struct Described : LocalJob {
  Described() {
    options.every.steps = 5;
    options.log.level = sk::LogLevel::off;
  }

  void require_next(std::int64_t step, sk::Version version, bool is_local) {
    auto ckpt = open();
    const sk::VersionInfo info = ckpt.info().value_or(sk::VersionInfo());
    REQUIRE(std::tuple(info.step, info.version, info.local) == std::tuple(step, version, is_local));
    REQUIRE(info.values.at("counter").begin()->second == step);
    const sk::Restored restored = resume(ckpt);
    REQUIRE(std::tuple(restored.step, restored.version, restored.local) ==
            std::tuple(step, version, is_local));
    ckpt.close();
  }
};

TEST_CASE_METHOD(Described, "info describes a local save that is newer than the version",
                 "[local]") {
  killed_after(3);
  require_next(2, 0, true);
  killed_after(5);
  require_next(5, 1, true);
  killed_after(9);
  require_next(8, 1, true);
}

TEST_CASE_METHOD(Described, "info skips a local save with a damaged block", "[local]") {
  killed_after(9);
  on_rank_0([&] {
    for (int number = 0; fs::exists(host(number)); ++number) {
      for (const auto& slot : slots_on(number, 8, 0)) flip_bit(slot, 4096);
    }
  });
  require_next(6, 1, true);
}

TEST_CASE_METHOD(Described, "info skips a version whose manifest is damaged") {
  options.local = {};
  killed_after(10);
  on_rank_0([&] { flip_bit(run.version(2) / "manifest.json", 100); });
  require_next(5, 1, false);
}

}  // namespace
}  // namespace test
