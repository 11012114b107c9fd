#include "base/json.hpp"

#include <cmath>
#include <limits>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "support/checks.hpp"

namespace shardkeep {
namespace {

using test::require_error;

TEST_CASE("values come back from strict JSON as they were") {
  using Limits = std::numeric_limits<double>;
  for (const Json& value :
       {Json(Limits::infinity()), Json(-Limits::infinity()), Json(Limits::denorm_min()), Json(0.1),
        Json(std::numeric_limits<std::uint64_t>::max()),
        Json(std::numeric_limits<std::int64_t>::min()), Json::binary({0, 255, 16}),
        Json{{"$float", "nan"}}, Json{{"$$x", {{"$y", 1}}}},
        Json{{"a", {1, {{"b", Limits::infinity()}}}}}}) {
    CAPTURE(to_text(value));
    CHECK(from_text(to_text(value)) == value);
    CHECK(from_text(to_text(value)).type() == value.type());
  }
  CHECK(to_text(Limits::quiet_NaN()) == R"({"$float":"nan"})");
  CHECK(std::isnan(from_text(R"({"$float":"nan"})").get<double>()));
}

TEST_CASE("what cannot be read back is not stored") {
  require_error(ErrorKind::misuse, {"UTF-8"}, [] { (void)to_text("\xff"); });
  Json deep = 1;
  for (int i = 0; i < max_json_depth; ++i) deep = Json::array({deep});
  CHECK(from_text(to_text(deep)) == deep);
  require_error(ErrorKind::misuse, {"deeper"}, [&] { (void)to_text(Json::array({deep})); });
  require_error(ErrorKind::damaged, {"deeper"},
                [] { (void)parse_json(std::string(1'000'000, '[')); });
}

TEST_CASE("a value is measured as long as its text, and a float at its longest") {
  for (const Json& value :
       {Json(), Json{true, false, -12, 18'446'744'073'709'551'615U}, Json("é\"\\\n\v\x01\x7f"),
        Json::binary({1, 2}), Json::array(), Json::object(), Json{{"$a", {{"b", 1}, {"c", 2}}}},
        Json(-std::numeric_limits<double>::min())}) {
    CAPTURE(to_text(value));
    CHECK(text_bytes(value) == std::ssize(to_text(value)));
  }
}

TEST_CASE("checksums are XXH3") { CHECK(to_hex(checksum("")) == "2d06800538d394c2"); }

TEST_CASE("a star in a pattern matches anything") {
  CHECK(matches("*", ""));
  CHECK(matches("layers.*.weight", "layers.3.attention.weight"));
  CHECK(matches("*head*", "exp_avg/head.bias"));
  CHECK_FALSE(matches("ab*ba", "aba"));
  CHECK_FALSE(matches("weight", "weights"));
}

TEST_CASE("printable text keeps letters and escapes controls") {
  CHECK(printable("é \"权\" a\\b") == "é \"权\" a\\b");
  CHECK(printable("\x1b[2J\n\xff") == R"(\x1b[2J\n\xff)");
}

}  // namespace
}  // namespace shardkeep
