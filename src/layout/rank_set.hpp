#pragma once

#include <algorithm>
#include <tuple>
#include <vector>

namespace shardkeep {

/// A sorted set of ranks, kept as arithmetic progressions. The replicas of a mesh make one.
class RankSet {
 public:
  /// Adds a rank above all the others.
  void push_back(int rank) {
    ++size_;
    if (!runs_.empty()) {
      Run& last = runs_.back();
      if (last.count == 1) last.stride = rank - last.first;
      if (rank == last.first + last.count * last.stride) {
        ++last.count;
        return;
      }
    }
    runs_.push_back({rank, 1, 1});
  }

  /// Adds ranks that are above all the others.
  void append(const RankSet& higher) {
    for (int index = 0; index < higher.size(); ++index) push_back(higher[index]);
  }

  [[nodiscard]] int size() const { return size_; }

  [[nodiscard]] int operator[](int index) const {
    auto run = runs_.begin();
    for (; index >= run->count; ++run) index -= run->count;
    return run->first + index * run->stride;
  }

  [[nodiscard]] bool contains(int rank) const {
    return std::ranges::any_of(runs_, [&](const Run& run) { return run.contains(rank); });
  }

  /// Whether adding one number to every rank of this set gives `other`.
  [[nodiscard]] bool is_shift_of(const RankSet& other) const {
    const int shift = other[0] - (*this)[0];
    return std::ranges::equal(runs_, other.runs_, [&](Run mine, const Run& theirs) {
      mine.first += shift;
      return mine == theirs;
    });
  }

  /// The first rank, the count and the stride of each progression.
  [[nodiscard]] std::vector<int> triples() const {
    std::vector<int> numbers;
    for (const Run& run : runs_) numbers.insert(numbers.end(), {run.first, run.count, run.stride});
    return numbers;
  }
  [[nodiscard]] static bool is_in_triples(int rank, const std::vector<int>& numbers) {
    for (std::size_t i = 0; i + 2 < numbers.size(); i += 3) {
      if (Run{numbers[i], numbers[i + 1], numbers[i + 2]}.contains(rank)) return true;
    }
    return false;
  }

  bool operator==(const RankSet&) const = default;
  static auto fields(auto& self) { return std::tie(self.runs_, self.size_); }

 private:
  struct Run {
    int first = 0;
    int count = 0;
    int stride = 1;

    [[nodiscard]] bool contains(int rank) const {
      const int distance = rank - first;
      return distance >= 0 && stride > 0 && distance % stride == 0 && distance / stride < count;
    }
    bool operator==(const Run&) const = default;
    static auto fields(auto& self) { return std::tie(self.first, self.count, self.stride); }
  };

  std::vector<Run> runs_;
  int size_ = 0;
};

}  // namespace shardkeep
