#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include <shardkeep/json.hpp>

namespace shardkeep {

/// Points that are thinned out as they come, so that a long run draws as fast as a short one. The
/// lowest and the highest of each stretch stay, which draw the same picture as all.
class Curve {
 public:
  using Point = std::pair<double, double>;  ///< A step and a finite value.

  void add(Point point);
  [[nodiscard]] const std::vector<Point>& points() const { return points_; }

 private:
  std::vector<Point> points_;  // The last stretch may be unfinished.
  std::int64_t stretch_ = 2;
  std::int64_t seen_ = 0;
};

/// The metrics of one run.
class Curves {
 public:
  struct Metric {
    Curve values;
    Curve smoothed;  ///< Empty without smoothing.
    double average = 0;
    double weight = 0;  ///< Of all values so far. Dividing by it keeps the first ones unbiased.
  };

  explicit Curves(std::string run = {}, double smoothing = 0)
      : run_(std::move(run)), smoothing_(smoothing) {}

  /// Takes the next lines of stats.
  void add(const std::vector<Json>& stats);

  [[nodiscard]] const std::string& run() const { return run_; }
  [[nodiscard]] const std::map<std::string, Metric>& metrics() const { return metrics_; }
  /// The first step after each resume.
  [[nodiscard]] const std::vector<double>& restart_steps() const { return restart_steps_; }

  std::vector<double> version_steps;

 private:
  std::string run_;
  double smoothing_;
  std::map<std::string, Metric> metrics_;
  std::vector<double> restart_steps_;
};

}  // namespace shardkeep
