#include "store/local/description.hpp"

#include "support/checks.hpp"

namespace test {
namespace {

TEST_CASE("a description whose fields do not fit together is damaged") {
  sk::Description description{.manifest = {}, .own_names = {"", ""}, .twins = {-1, 0}};
  description.manifest.block_bytes = 64;
  description.manifest.tensors = {{.key = {"m", "a"}, .shape = {20}},
                                  {.key = {"m", "b"}, .shape = {20}}};
  description.checksums = {1, 2};
  const std::string bytes = description.bytes();
  REQUIRE(sk::Description::parse(bytes).checksums == description.checksums);
  for (const auto& [right, wrong] : std::vector<std::pair<std::string, std::string>>{
           {"\"block_bytes\":64", "\"block_bytes\":0"},
           {"\"pending_stats_bytes\":0", "\"pending_stats_bytes\":1"},
           {"\"job_id\"", "\"job\""},
           {"float32", "float33"},
           {"[20]", "[-20]"},
           {"[20]", "[2000000000000]"},
           {"\"a\"", "\"c\""},
           {",0,[]", ",1,[]"},
           {",0,[]", ",0,[-1]"},
           {",0,[]", ",2,[]"}}) {
    CAPTURE(wrong);
    const std::string changed = std::string(bytes).replace(bytes.find(right), right.size(), wrong);
    require_error(sk::ErrorKind::damaged, {}, [&] { (void)sk::Description::parse(changed); });
  }
}

}  // namespace
}  // namespace test
