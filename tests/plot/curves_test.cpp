#include "plot/curves.hpp"

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>

TEST_CASE("smoothing starts at the first value, and passes over what is not finite") {
  shardkeep::Curves curves("run", 0.5);
  for (int step = 0; const double loss : {6.0, std::nan(""), 3.0, 11.0})
    curves.add({shardkeep::Json{{"step", ++step}, {"metrics", {{"loss", loss}}}}});
  const auto& points = curves.metrics().at("loss").smoothed.points();
  REQUIRE(points.size() == 3);
  CHECK(points[0].second == Catch::Approx(6));
  CHECK(points[1].second == Catch::Approx(4));
  CHECK(points[2].second == Catch::Approx(8));
}

TEST_CASE("a long curve is thinned out, and keeps its spikes") {
  shardkeep::Curve curve;
  for (int step = 0; step < 100'000; ++step) curve.add({step, step == 54'321 ? 99 : step % 7});
  CHECK(curve.points().size() <= 4000);
  CHECK(std::ranges::count(curve.points(), shardkeep::Curve::Point{54'321, 99}) == 1);
}
