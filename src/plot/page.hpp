#pragma once

#include <span>
#include <string>

#include "plot/curves.hpp"

namespace shardkeep {

/// Starts PLplot's current stream, whose device is set, and draws a panel for each metric above one
/// legend.
void draw_page(std::span<const Curves> runs, std::span<const std::string> metrics);

}  // namespace shardkeep
