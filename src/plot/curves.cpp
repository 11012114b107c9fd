#include "plot/curves.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace shardkeep {
namespace {

/// PLplot cannot scale an axis whose length overflows.
constexpr double largest_value = 1e300;

/// The lowest and the highest of at least two points, in their order.
std::array<Curve::Point, 2> extremes_of(std::span<const Curve::Point> points) {
  const auto [low, high] = std::ranges::minmax_element(points, {}, &Curve::Point::second);
  return {*std::min(low, high), *std::max(low, high)};
}

}  // namespace

void Curve::add(Point point) {
  constexpr std::size_t most_points = 4000;
  points_.push_back(point);
  if (seen_++ % stretch_ >= 2) {
    std::ranges::copy(extremes_of(std::span(points_).last(3)), points_.end() - 3);
    points_.pop_back();
  }
  if (seen_ % stretch_ != 0 || points_.size() < most_points) return;
  for (std::size_t i = 0; i < most_points; i += 4)
    std::ranges::copy(extremes_of(std::span(points_).subspan(i, 4)), &points_[i / 2]);
  points_.resize(most_points / 2);
  stretch_ *= 2;
}

void Curves::add(const std::vector<Json>& stats) {
  for (const Json& line : stats) {
    const auto step = line.at("step").get<double>();
    if (line.contains("resumed")) restart_steps_.push_back(step);
    for (const auto& [name, given] : flatten(line.at("metrics"))) {
      if (!given.is_number() || !std::isfinite(given.get<double>())) continue;
      const double value = std::clamp(given.get<double>(), -largest_value, largest_value);
      Metric& metric = metrics_[name];
      metric.values.add({step, value});
      if (smoothing_ == 0) continue;
      metric.average = smoothing_ * metric.average + (1 - smoothing_) * value;
      metric.weight = smoothing_ * metric.weight + (1 - smoothing_);
      metric.smoothed.add({step, metric.average / metric.weight});
    }
  }
}

}  // namespace shardkeep
