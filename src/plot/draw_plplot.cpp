#include <plplot.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>

#include "base/bundled.hpp"
#include "base/error.hpp"
#include "plot/plot.hpp"

// Only the binary wheel uses these, so other builds need neither their headers nor the symbols.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::weak]] extern const char* plplotLibDir;
[[gnu::weak]] void* FcConfigCreate();
[[gnu::weak]] int FcConfigAppFontAddFile(void* config, const char* file);
[[gnu::weak]] int FcConfigSetCurrent(void* config);
}
// NOLINTEND(readability-identifier-naming)

namespace shardkeep {
namespace {

enum Colour : PLINT { paper, ink, grid, curve, mark };

constexpr const char* device = "pngcairo";

std::string label_of(const std::string& name) {
  std::string label;
  for (const char letter : fmt::format("{:.60}", printable(name))) {
    label.append(letter == '#' ? 2 : 1, letter);  // It starts PLplot's escapes.
  }
  return label;
}

/// PLplot cannot scale an axis that is empty, or whose length overflows.
constexpr double limit = 1e300;

std::pair<double, double> axis_for(const std::vector<double>& points, double margin) {
  const auto [low, high] = std::ranges::minmax(points);
  const double size = std::max(std::abs(low), std::abs(high));
  const double room = high - low > size * 1e-9 && size > 1 / limit ? (high - low) * margin
                                                                   : std::max(size * 0.05, 1e-3);
  return {low - room, high + room};
}

void draw_legend(const std::string& label, bool resumed) {
  const std::array<PLINT, 2> kinds{PL_LEGEND_LINE, PL_LEGEND_LINE};
  const std::array<const char*, 2> texts{label.c_str(), "resumed"};
  const std::array<PLINT, 2> text_colours{ink, ink};
  const std::array<PLINT, 2> colours{curve, mark};
  const std::array<PLINT, 2> styles{1, 2};
  const std::array<PLFLT, 2> widths{2, 1.5};
  PLFLT width = 0;
  PLFLT height = 0;
  pllegend(&width, &height, PL_LEGEND_BACKGROUND | PL_LEGEND_BOUNDING_BOX,
           PL_POSITION_TOP | PL_POSITION_RIGHT | PL_POSITION_INSIDE, 0.015, 0.025, 0.06, paper,
           grid, 1, 0, 0, resumed ? 2 : 1, kinds.data(), 1, 0.7, 2, 0, text_colours.data(),
           texts.data(), nullptr, nullptr, nullptr, nullptr, colours.data(), styles.data(),
           widths.data(), nullptr, nullptr, nullptr, nullptr);
}

void draw_page(const Series& series) {
  std::vector<double> values = series.values;
  for (double& value : values) value = std::clamp(value, -limit, limit);
  const auto [left, right] = axis_for(series.steps, 0.02);
  const auto [bottom, top] = axis_for(values, 0.06);
  const std::string label = label_of(series.name);
  pladv(0);
  plschr(0, 0.7);
  plvpor(0.11, 0.97, 0.13, 0.9);
  plwind(left, right, bottom, top);
  plcol0(grid);
  plbox("g", 0, 0, "g", 0, 0);
  plcol0(ink);
  plsxax(8, 0);
  plbox("bcnt", 0, 0, "bcntv", 0, 0);
  plmtex("t", 1.5, 0.5, 0.5, (label + " by step").c_str());
  plmtex("b", 3.2, 0.5, 0.5, "step");
  plmtex("l", 5.5, 0.5, 0.5, label.c_str());

  plcol0(mark);
  pllsty(2);
  plwidth(1.5);
  for (const double step : series.resumes) pljoin(step, bottom, step, top);
  plcol0(curve);
  pllsty(1);
  plwidth(2);
  const auto count = static_cast<PLINT>(values.size());
  plline(count, series.steps.data(), values.data());
  if (count < 30) plstring(count, series.steps.data(), values.data(), "•");
  plwidth(1);
  draw_legend(label, !series.resumes.empty());
}

/// PLplot would ask on the terminal for another device, and then end the process.
bool has_device() {
  std::array<const char*, 128> titles{};
  std::array<const char*, 128> names{};
  const char** title_list = titles.data();
  const char** name_list = names.data();
  int count = names.size();
  plgDevs(&title_list, &name_list, &count);
  return std::ranges::count(names.begin(), names.begin() + count, std::string_view(device)) > 0;
}

/// The wheel's PLplot and Fontconfig are private copies, so their settings are ours to change.
void use_bundled_fonts() {
  static const std::string folder = bundled_file("plplot");
  if (folder.empty() || plplotLibDir != nullptr) return;
  plplotLibDir = folder.c_str();
  void* config = FcConfigCreate();
  FcConfigAppFontAddFile(config, bundled_file("DejaVuSans.ttf").c_str());
  FcConfigSetCurrent(config);
}

}  // namespace

bool can_plot() { return true; }

std::string draw(const Series& series) {
  static std::mutex plplot;  // Its state is global.
  const std::scoped_lock lock(plplot);
  use_bundled_fonts();
  if (!has_device()) fail(ErrorKind::unsupported, "this PLplot has no {} driver", device);

  // It draws into memory, because it also ends the process when it cannot write a file.
  char* bytes = nullptr;
  std::size_t size = 0;
  std::FILE* file = open_memstream(&bytes, &size);
  if (file == nullptr) throw std::bad_alloc();
  PLINT applications = 0;
  PLINT ours = 0;
  plgstrm(&applications);
  plmkstrm(&ours);
  plsdev(device);
  plsfile(file);
  plspage(0, 0, 1000, 600, 0, 0);
  const std::array<PLINT, 5> red{255, 30, 220, 31, 214};
  const std::array<PLINT, 5> green{255, 30, 220, 104, 96};
  const std::array<PLINT, 5> blue{255, 30, 220, 178, 20};
  plscmap0(red.data(), green.data(), blue.data(), red.size());
  plinit();
  draw_page(series);
  plend1();  // It closes the file.
  plsstrm(applications);
  const std::unique_ptr<char, void (*)(void*)> owned(bytes, std::free);
  return {bytes, size};
}

}  // namespace shardkeep
