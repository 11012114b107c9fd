#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "plot/curves.hpp"

namespace shardkeep {

/// There are so many colours.
inline constexpr std::size_t most_runs = 8;

[[nodiscard]] bool can_plot();

/// Draws a PNG for each of `metrics`, or with none for all, and returns their paths. A build
/// without plots throws `unsupported`.
std::vector<fs::path> draw_each(std::span<const Curves> runs, std::vector<std::string> metrics,
                                const fs::path& folder);
/// The same as one picture, with a panel for each.
std::vector<fs::path> draw_together(std::span<const Curves> runs, std::vector<std::string> metrics,
                                    const fs::path& file);

/// The bytes of a PNG file. Some run has each of the metrics.
[[nodiscard]] std::string draw_png(std::span<const Curves> runs,
                                   std::span<const std::string> metrics);

}  // namespace shardkeep
