#include "support/counting.hpp"

namespace test {
namespace {

TEST_CASE_METHOD(Counting,
                 "after the first, a save reads and writes no more for a longer history") {
  if (size_of() > 1) SKIP("it needs one rank");
  options.keep.last = 2;
  options.plots = true;
  auto ckpt = open();
  const auto cost_after = [&](int steps) {
    for (int step = 0; step < steps; ++step) ckpt.log(step, {{"note", "some text"}});
    train(ckpt, steps, steps);
    ckpt.finish(state);
    const auto before = bytes_counted("rchar:") + bytes_counted("wchar:");
    ckpt.log(steps, {{"note", "more"}});
    ckpt.save(state, steps + 1);
    ckpt.finish(state);
    return bytes_counted("rchar:") + bytes_counted("wchar:") - before;
  };
  (void)cost_after(1);
  const auto early = cost_after(100);
  const auto late = cost_after(20'000);
  REQUIRE(fs::file_size(run / "stats.jsonl") > 1'000'000);
  REQUIRE(late < early + 20'000);
  ckpt.snapshot("x");
  REQUIRE((text_of(run / "snapshots/x/stats.jsonl") == text_of(run / "stats.jsonl")));
}

}  // namespace
}  // namespace test
