#include "plot/plot.hpp"

#include <cmath>
#include <map>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/json.hpp"
#include "catalog/paths.hpp"

namespace shardkeep {
namespace {

/// Keeps the lowest and the highest point of each stretch, which draws the same picture.
void thin_out(Series& series) {
  constexpr std::size_t stretches = 2000;
  const std::size_t count = series.values.size();
  if (count <= 2 * stretches) return;
  Series thin{series.name, {}, {}, series.resumes};
  const double* values = series.values.data();
  for (std::size_t i = 0; i < stretches; ++i) {
    const auto [low, high] =
        std::minmax_element(values + count * i / stretches, values + count * (i + 1) / stretches);
    for (const double* point : {std::min(low, high), std::max(low, high)}) {
      thin.steps.push_back(series.steps[point - values]);
      thin.values.push_back(*point);
    }
  }
  series = std::move(thin);
}

std::string file_name(const std::string& metric) {
  const std::string name = escape_file_name(metric);
  return (name.empty() || name.size() > 200 ? to_hex(checksum(metric)) : name) + ".png";
}

}  // namespace

std::vector<fs::path> plot_stats(const std::vector<Json>& stats, const fs::path& folder) {
  if (fs::is_symlink(folder))
    fail_at(folder, ErrorKind::misuse, "it is a symbolic link, which is never followed");
  std::map<std::string, Series> metrics;
  std::vector<double> resumes;
  for (const Json& line : stats) {
    const auto step = line.at("step").get<double>();
    if (line.contains("resumed")) resumes.push_back(step);
    for (const auto& [name, value] : flatten(line.at("metrics"))) {
      if (!value.is_number() || !std::isfinite(value.get<double>())) continue;
      metrics[name].steps.push_back(step);
      metrics[name].values.push_back(value);
    }
  }
  std::vector<fs::path> paths;
  for (auto& [name, series] : metrics) {
    series.name = name;
    series.resumes = resumes;
    thin_out(series);
    make_folders(folder);
    replace_file(paths.emplace_back(folder / file_name(name)), draw(series));
  }
  return paths;
}

}  // namespace shardkeep
