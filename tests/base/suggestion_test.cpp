#include "base/suggestion.hpp"

#include <catch2/catch_test_macros.hpp>

TEST_CASE("a slip gets the nearest name, and a stranger none") {
  const auto meant = [](const std::string& typed) {
    return shardkeep::suggestion(typed,
                                 {"show", "snapshot", "stats", "stop", "epoch_3", "epoch_30"});
  };
  CHECK(meant("shwo") == "; did you mean \"show\"?");
  CHECK(meant("stat") == "; did you mean \"stats\"?");
  CHECK(meant("snap") == "; did you mean \"snapshot\"?");
  CHECK(meant("Epoch3") == "; did you mean \"epoch_3\"?");
  CHECK(meant("epoch-30") == "; did you mean \"epoch_30\"?");
  CHECK(meant("frobnicate").empty());
  CHECK(meant("").empty());
  CHECK(meant(std::string(100'000, 's')).empty());
}
