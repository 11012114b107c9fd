// Takes the place of draw_plplot.cpp in a build without plots.
#include "base/error.hpp"
#include "plot/plot.hpp"

namespace shardkeep {

bool can_plot() { return false; }

std::string draw_png(std::span<const Curves>, std::span<const std::string>) {
  fail(ErrorKind::unsupported, "this shardkeep was built without PLplot, and cannot plot");
}

}  // namespace shardkeep
