#pragma once

#include <string>
#include <vector>

#include <shardkeep/json.hpp>

#include "base/file.hpp"

namespace shardkeep {

[[nodiscard]] bool can_plot();

/// The metrics in lines of stats, thinned out as they come, so that a long run draws as fast as a
/// short one.
class Plots {
 public:
  void add(const std::vector<Json>& stats);
  /// Draws one PNG for each numeric metric, and returns their paths. A build without plots throws
  /// `unsupported`.
  std::vector<fs::path> draw_into(const fs::path& folder) const;

 private:
  /// The lowest and the highest point of each stretch, which draw the same picture as all.
  struct Curve {
    void add(double step, double value);

    std::vector<std::pair<double, double>> points;  // The last stretch may be unfinished.
    std::int64_t stretch = 2;
    std::int64_t seen = 0;
  };

  std::map<std::string, Curve> curves_;
  std::vector<double> resumes_;
};

struct Series {
  std::string name;
  std::vector<double> steps;
  std::vector<double> values;   ///< Finite, and not none.
  std::vector<double> resumes;  ///< The first step after each resume.
};

/// The bytes of a PNG file.
[[nodiscard]] std::string draw(const Series& series);

}  // namespace shardkeep
