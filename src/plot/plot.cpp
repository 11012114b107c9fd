#include "plot/plot.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/json.hpp"
#include "catalog/paths.hpp"

namespace shardkeep {
namespace {

using Point = std::pair<double, double>;

/// The lowest and the highest of at least two points, in their order.
std::array<Point, 2> extremes_of(std::span<const Point> points) {
  const auto [low, high] = std::ranges::minmax_element(points, {}, &Point::second);
  return {*std::min(low, high), *std::max(low, high)};
}

std::string file_name(const std::string& metric) {
  const std::string name = escape_file_name(metric);
  return (name.empty() || name.size() > 200 ? to_hex(checksum(metric)) : name) + ".png";
}

}  // namespace

void Plots::Curve::add(double step, double value) {
  constexpr std::size_t most_points = 4000;
  points.emplace_back(step, value);
  if (seen++ % stretch >= 2) {
    std::ranges::copy(extremes_of(std::span(points).last(3)), points.end() - 3);
    points.pop_back();
  }
  if (seen % stretch != 0 || points.size() < most_points) return;
  for (std::size_t i = 0; i < most_points; i += 4)
    std::ranges::copy(extremes_of(std::span(points).subspan(i, 4)), &points[i / 2]);
  points.resize(most_points / 2);
  stretch *= 2;
}

void Plots::add(const std::vector<Json>& stats) {
  for (const Json& line : stats) {
    const auto step = line.at("step").get<double>();
    if (line.contains("resumed")) resumes_.push_back(step);
    for (const auto& [name, value] : flatten(line.at("metrics"))) {
      if (value.is_number() && std::isfinite(value.get<double>())) curves_[name].add(step, value);
    }
  }
}

std::vector<fs::path> Plots::draw_into(const fs::path& folder) const {
  if (fs::is_symlink(folder))
    fail_at(folder, ErrorKind::misuse, "it is a symbolic link, which is never followed");
  std::vector<fs::path> paths;
  for (const auto& [name, curve] : curves_) {
    Series series{name, {}, {}, resumes_};
    for (const auto& [step, value] : curve.points) {
      series.steps.push_back(step);
      series.values.push_back(value);
    }
    make_folders(folder);
    replace_file(paths.emplace_back(folder / file_name(name)), draw(series));
  }
  return paths;
}

}  // namespace shardkeep
