#pragma once

#include <string>
#include <vector>

#include <shardkeep/json.hpp>

#include "base/file.hpp"

namespace shardkeep {

[[nodiscard]] bool can_plot();

/// Draws one PNG into `folder` for each numeric metric in these lines of stats, and returns their
/// paths. A build without plots throws `unsupported`.
std::vector<fs::path> plot_stats(const std::vector<Json>& stats, const fs::path& folder);

struct Series {
  std::string name;
  std::vector<double> steps;
  std::vector<double> values;   ///< Finite, and not none.
  std::vector<double> resumes;  ///< The first step after each resume.
};

/// The bytes of a PNG file.
[[nodiscard]] std::string draw(const Series& series);

}  // namespace shardkeep
