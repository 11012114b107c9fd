#include <algorithm>
#include <numeric>

#include "support/checks.hpp"

namespace test {
namespace {

TEST_CASE("a sampler hands out each sample once an epoch while ranks and batches change") {
  for (const std::int64_t size : {1, 2, 17, 1000}) {
    sk::Json position = sk::Sampler(size, 5).state_dict();
    std::vector<std::vector<std::int64_t>> epochs(2);
    for (int step = 0; position["epoch"] < 2; ++step) {
      const int ranks = 1 + step % 5;
      const sk::Json before = position;
      for (int rank = 0; rank < ranks; ++rank) {
        sk::Sampler sampler(size, 99);
        sampler.load_state_dict(before);
        auto& seen = epochs.at(sampler.epoch());
        std::ranges::copy(sampler.next(3 + step % 4, rank, ranks), std::back_inserter(seen));
        position = sampler.state_dict();
      }
    }
    if (size > 2) CHECK(epochs[0] != epochs[1]);
    std::vector<std::int64_t> all(size);
    std::iota(all.begin(), all.end(), 0);
    for (auto& epoch : epochs) {
      std::ranges::sort(epoch);
      CHECK(epoch == all);
    }
  }
}

TEST_CASE("a sampler's order never changes, since stored positions refer to it") {
  CHECK(sk::Sampler(10, 1).next(10, 0, 1) ==
        std::vector<std::int64_t>{0, 7, 5, 2, 6, 8, 3, 9, 4, 1});
}

TEST_CASE("a sampler refuses the position of other data") {
  require_error(sk::ErrorKind::mismatch, {"10 samples"},
                [] { sk::Sampler(11, 1).load_state_dict(sk::Sampler(10, 1).state_dict()); });
}

}  // namespace
}  // namespace test
