#include "catalog/retention.hpp"

#include <cmath>

#include "catalog/scores.hpp"
#include "support/checks.hpp"

namespace shardkeep {
namespace {

using namespace test;

/// Version N is at step 30 N and time N.
std::vector<Summary> six_versions() {
  const std::vector<Json> losses{3, NAN, 1, -INFINITY, "low", 2};
  std::vector<Summary> versions;
  for (int i = 1; i <= 6; ++i) {
    versions.push_back({{.version = i,
                         .current = i == 6,
                         .step = 30L * i,
                         .time_seconds = 1.0 * i,
                         .metrics = {{"loss", losses[i - 1]}}}});
  }
  return versions;
}

TEST_CASE("retention keeps the union of its rules, and the current version") {
  const auto pruned = [](const Keep& keep) { return expired(six_versions(), keep, 7); };
  CHECK(pruned({}).empty());
  CHECK(pruned({.last = 1, .best = Best{1, "typo"}}).empty());
  CHECK(pruned({.last = 2}) == Versions{1, 2, 3, 4});
  CHECK(pruned({.every_steps = 50}) == Versions{1, 3});
  CHECK(pruned({.best = Best{1, "loss"}}) == Versions{1, 2, 4, 5});
  CHECK(pruned({.best = Best{9, "loss", Goal::max}}) == Versions{2, 4, 5});
  CHECK(pruned({.younger_than_seconds = 3.5}) == Versions{1, 2, 3});
  CHECK(pruned({.last = 2, .every_steps = 100, .best = Best{1, "loss", Goal::max}}) ==
        Versions{2, 3});
}

TEST_CASE("abandoned and damaged versions take no place among the kept") {
  auto versions = six_versions();
  versions[4].abandoned = true;
  versions[3].problem = "damaged";
  CHECK(expired(versions, {.last = 2}, 7) == Versions{1, 2, 5});
}

TEST_CASE("a policy that would keep nothing is refused") {
  require_error(ErrorKind::misuse, {"nothing"},
                [] { check_keep({.last = 0, .best = Best{0, "loss"}}); });
  require_error(ErrorKind::misuse, {"metric"}, [] { check_keep({.best = Best{}}); });
  CHECK_NOTHROW(check_keep({.last = 0, .best = Best{1, "loss"}}));
}

TEST_CASE("a metric is found under the name that flatten gives it") {
  const auto metrics = shardkeep::Json::parse(
      R"({"a": {"b": 1, "c": {"d": 2}, "e/f": 3, "g": {}}, "a/b": 4, "a/c": {"d": 5, "h": 6}})");
  for (const auto& [name, value] : shardkeep::flatten(metrics))
    CHECK(*shardkeep::find_metric(metrics, name) == value);
  for (const char* name : {"a", "a/c", "a/b/c", "b", ""})
    CHECK(shardkeep::find_metric(metrics, name) == nullptr);
}

}  // namespace
}  // namespace shardkeep
