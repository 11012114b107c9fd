// What no manifest could hold is refused by the call, and leaves nothing behind.
#include <catch2/generators/catch_generators.hpp>

#include "catalog/manifest.hpp"
#include "catalog/paths.hpp"
#include "support/local.hpp"

namespace test {
namespace {

/// As JSON it takes a little more than this many bytes. Half of them are in memory.
sk::Json value_of(std::int64_t bytes) {
  return sk::Json::binary(std::vector<std::uint8_t>(bytes / 2));
}

struct Oversized : LocalJob {
  void require_refusal(const std::vector<std::string>& words, const sk::Component& component) {
    state.add("big", component);
    for (const bool is_local : {false, true}) {
      CAPTURE(is_local);
      auto ckpt = open();
      require_shared_error(sk::ErrorKind::misuse, words, [&] {
        if (is_local) {
          advance(ckpt, 1, 2);
        } else {
          ckpt.save(state, 1);
        }
      });
      REQUIRE(fs::is_empty(run / "versions"));
      REQUIRE(slots_on(rank_in()).empty());
      idle_barrier();
    }
  }

  sk::LocalTensor scalar() { return sk::host_tensor(&number, sk::DType::int32, {}); }

  std::int32_t number = 0;
  bool is_last = rank_in() == size_of() - 1;
};

TEST_CASE_METHOD(Oversized, "a value of one rank that is too large is refused on all", "[large]") {
  const bool is_own = GENERATE(false, true);
  require_refusal({"big/v", "above the limit"}, [&](sk::Entries& entries) {
    const sk::Slot slot{"v", is_own ? sk::per_rank() : sk::Placement()};
    if (is_last) entries.value(slot, value_of(sk::max_manifest_bytes), {});
  });
}

TEST_CASE_METHOD(Oversized, "values that are too large only together are refused", "[large]") {
  require_refusal({"above the limit"}, [&](sk::Entries& entries) {
    entries.value(std::to_string(rank_in()), value_of(sk::max_manifest_bytes / size_of()), {});
  });
}

TEST_CASE_METHOD(Oversized, "the config counts with the values", "[large]") {
  options.config = std::string(2000, 'c');
  require_refusal({"above the limit"}, [&](sk::Entries& entries) {
    if (is_last) entries.value("v", value_of(sk::max_manifest_bytes - 2000), {});
  });
}

TEST_CASE_METHOD(Oversized, "the walk ends at the first tensor too many", "[large]") {
  std::int64_t declared = 0;
  require_refusal({"count of tensors"}, [&](sk::Entries& entries) {
    for (declared = 0; is_last; ++declared) entries.tensor(std::to_string(declared), scalar());
  });
  REQUIRE(declared <= sk::max_tensors);
}

TEST_CASE_METHOD(Oversized, "a value that nests too deep is refused") {
  require_refusal({"big/v", "deeper than 100"}, [&](sk::Entries& entries) {
    sk::Json deep = 1;
    for (int level = 0; is_last && level <= 100; ++level) deep = sk::Json::array({deep});
    entries.value("v", deep, {});
  });
}

TEST_CASE_METHOD(Oversized, "an attribute's name is refused only past its limit") {
  std::string name(65'001, 'a');
  options.metadata = {[&] { return sk::Json{{name, 1}}; }};
  require_refusal({"attribute's name"}, [](sk::Entries&) {});
  name.pop_back();
  REQUIRE(open().save(state, 1) == 1);
}

TEST_CASE("a name of many levels is stored as one link") {
  std::string name = "a";
  for (int level = 0; level < 100'000; ++level) name += "/a";
  REQUIRE(sk::dataset_paths({{"m", name}})[0].find('/') == std::string::npos);
}

}  // namespace
}  // namespace test
