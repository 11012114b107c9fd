#include "policy/pace.hpp"

#include <catch2/catch_approx.hpp>
#include <cmath>

#include "support/checks.hpp"

namespace test {
namespace {

TEST_CASE("the period for a mean time between failures wastes as little as a search can find") {
  for (const auto& [cost, mtbf] : {std::pair{1.0, 86400.0}, {30.0, 3600.0}, {300.0, 900.0}}) {
    // The expected time for a second of work, when failures come at random.
    const auto price = [&](double period) {
      return std::expm1(period / mtbf) * mtbf / (period - cost);
    };
    double best = price(2 * cost);
    for (int i = 1; i < 2000; ++i) best = std::min(best, price(cost * std::pow(1.005, i)));
    REQUIRE(price(sk::daly_period(cost, mtbf)) == Catch::Approx(best).epsilon(1e-4));
  }
  REQUIRE(sk::daly_period(50, 10) == 60);
}

TEST_CASE("the period follows the measured stall, and is never shorter than a save") {
  sk::Pace pace;
  pace.note_stall(8);
  REQUIRE(pace.best_period(3600) == sk::daly_period(8, 3600));
  pace.note_save(1000);
  REQUIRE(pace.best_period(3600) == 1000);
}

TEST_CASE("a stop allows for the longest save, and for one that is in flight") {
  sk::Pace pace;
  pace.note_save(7);
  pace.note_save(2);
  REQUIRE(pace.seconds_to_stop(1, false) == 14);
  REQUIRE(pace.seconds_to_stop(1, true) == 21);
}

}  // namespace
}  // namespace test
