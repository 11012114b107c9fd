#include "plot/page.hpp"

#include <plplot.h>

#include <algorithm>
#include <array>
#include <cmath>

#include <shardkeep/error.hpp>

#include "plot/plot.hpp"

namespace shardkeep {
namespace {

enum Colour : PLINT { paper, ink, grid, first_run };

// Lengths are in pixels, from the page's bottom left corner.
constexpr double panel_width = 1000;
constexpr double legend_row = 26;
constexpr double letter_width = 9.5;
constexpr const char* version_symbol = "▲";

struct Area {
  double left, right, bottom, top;
};

/// Okabe and Ito's colours, which people who are colour-blind can tell apart. Each is followed by a
/// faint one.
void set_colours() {
  constexpr std::array<int, most_runs> of_runs{0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7,
                                               0xe69f00, 0x56b4e9, 0x000000, 0x999933};
  plscmap0n(first_run + 2 * most_runs);
  plscol0(paper, 255, 255, 255);
  plscol0(ink, 40, 40, 40);
  plscol0(grid, 228, 228, 228);
  for (PLINT index = first_run; const int rgb : of_runs) {
    for (const double opacity : {1.0, 0.25})
      plscol0a(index++, rgb >> 16, (rgb >> 8) & 255, rgb & 255, opacity);
  }
}

PLINT colour_of(std::size_t run) { return first_run + 2 * static_cast<PLINT>(run); }

/// A long name keeps its end, which is where the names of runs differ.
std::string label_of(const std::string& name) {
  constexpr std::size_t most_bytes = 60;
  std::string shown = printable(name);
  if (shown.size() > most_bytes) {
    auto start = shown.size() - most_bytes;
    while ((shown[start] & 0xc0) == 0x80) ++start;  // To the start of a character.
    shown = "..." + shown.substr(start);
  }
  std::string label;
  for (const char letter : shown) label.append(letter == '#' ? 2 : 1, letter);  // PLplot's escape.
  return label;
}

/// PLplot cannot scale an axis that is empty.
std::pair<double, double> axis_for(const std::vector<double>& points, double margin) {
  const auto [low, high] = std::ranges::minmax(points);
  const double size = std::max(std::abs(low), std::abs(high));
  const double room = high - low > size * 1e-9 && size > 1e-300 ? (high - low) * margin
                                                                : std::max(size * 0.05, 1e-3);
  return {low - room, high + room};
}

struct Coordinates {
  std::vector<double> steps;
  std::vector<double> values;

  void add(const Curve& curve) {
    for (const auto& [step, value] : curve.points()) {
      steps.push_back(step);
      values.push_back(value);
    }
  }
};

void draw_curve(const Curve& curve, PLINT colour, double width) {
  Coordinates at;
  at.add(curve);
  const auto count = static_cast<PLINT>(at.steps.size());
  plcol0(colour);
  plwidth(width);
  plline(count, at.steps.data(), at.values.data());
  if (count < 30) plstring(count, at.steps.data(), at.values.data(), "•");
}

class Page {
 public:
  Page(std::span<const Curves> runs, std::size_t panels)
      : runs_(runs),
        columns_(panels > 2 ? 2 : 1),
        rows_((panels + columns_ - 1) / columns_),
        panel_height_(panels > 1 ? 420 : 560),
        width_(panel_width * static_cast<double>(columns_)) {
    lay_out_legend();
    height_ = legend_height_ + panel_height_ * static_cast<double>(rows_);
    plspage(0, 0, static_cast<PLINT>(width_), static_cast<PLINT>(height_), 0, 0);
    set_colours();
    plinit();
    pladv(0);
    plschr(3.2, 1);
  }

  void draw_panel(std::size_t number, const std::string& metric) const {
    Coordinates all;
    for (const Curves& run : runs_) {
      if (run.metrics().contains(metric)) all.add(run.metrics().at(metric).values);
    }
    const auto [left, right] = axis_for(all.steps, 0.02);
    const auto [lowest, top] = axis_for(all.values, 0.05);
    // Below the curves, each run has a row for the marks of its versions.
    const double mark_row = (top - lowest) * 14 / panel_height_;
    const double bottom = lowest - mark_row * static_cast<double>(runs_.size());
    const std::size_t row = number / columns_;
    const double x = panel_width * static_cast<double>(number % columns_);
    const double y = height_ - panel_height_ * static_cast<double>(row + 1);
    look_at({x + 100, x + panel_width - 40, y + 66, y + panel_height_ - 44},
            {left, right, bottom, top});
    draw_axes(metric);

    for (const bool is_foreground : {false, true}) {
      for (std::size_t run = 0; run < runs_.size(); ++run) {
        const auto found = runs_[run].metrics().find(metric);
        if (found == runs_[run].metrics().end()) continue;
        const auto& [values, smoothed, average, weight] = found->second;
        const bool is_smoothed = !smoothed.points().empty();
        if (is_foreground) {
          draw_curve(is_smoothed ? smoothed : values, colour_of(run), 2);
          continue;
        }
        if (is_smoothed) draw_curve(values, colour_of(run) + 1, 1);
        plcol0(colour_of(run));
        for (const double step : runs_[run].restart_steps()) draw_restart(step, bottom, top);
        const double level = lowest - mark_row * (static_cast<double>(run) + 0.3);
        for (const double step : runs_[run].version_steps) draw_version(step, level);
      }
    }
  }

  void draw_legend() const {
    look_at({0, width_, 0, legend_height_}, {0, width_, legend_height_, 0});
    for (const auto& [label, kind, colour, x, y] : legend_) {
      plcol0(colour);
      plwidth(3);
      if (kind == Key::run) pljoin(x, y, x + 26, y);
      if (kind == Key::version) draw_version(x + 16, y);
      if (kind == Key::restart) draw_restart(x + 16, y - 11, y + 11);
      plcol0(ink);
      plptex(x + 34, y, 1, 0, 0, label.c_str());
    }
  }

 private:
  struct Key {
    enum Kind { run, version, restart };
    std::string label;
    Kind kind;
    PLINT colour;
    double x = 0;
    double y = 0;  ///< From the legend's top.
  };

  void lay_out_legend() {
    for (std::size_t run = 0; run < runs_.size(); ++run) {
      if (!runs_[run].run().empty())
        legend_.push_back({label_of(runs_[run].run()), Key::run, colour_of(run)});
    }
    if (std::ranges::any_of(runs_, [](const Curves& run) { return !run.version_steps.empty(); }))
      legend_.push_back({"version", Key::version, ink});
    if (std::ranges::any_of(runs_, [](const Curves& run) { return !run.restart_steps().empty(); }))
      legend_.push_back({"restart", Key::restart, ink});
    constexpr double indent = 100;
    double x = indent;
    for (Key& key : legend_) {
      const double width = 60 + letter_width * static_cast<double>(key.label.size());
      if (x > indent && x + width > width_) {
        x = indent;
        legend_height_ += legend_row;
      }
      key.x = std::exchange(x, x + width);
      key.y = legend_height_ - legend_row;
    }
  }

  void look_at(Area pixels, Area values) const {
    plvpor(pixels.left / width_, pixels.right / width_, pixels.bottom / height_,
           pixels.top / height_);
    plwind(values.left, values.right, values.bottom, values.top);
  }

  static void draw_axes(const std::string& metric) {
    plwidth(1);
    plcol0(grid);
    plbox("g", 0, 0, "g", 0, 0);
    plcol0(ink);
    plsxax(8, 0);
    plsyax(7, 0);
    plbox("bcnt", 0, 0, "bcntv", 0, 0);
    plmtex("t", 1.2, 0.5, 0.5, label_of(metric).c_str());
    plmtex("b", 3.2, 0.5, 0.5, "step");
  }

  static void draw_version(double x, double y) { plstring(1, &x, &y, version_symbol); }

  static void draw_restart(double x, double from, double to) {
    constexpr PLINT dash_micrometres = 1500;
    plwidth(1.3);
    plstyl(1, &dash_micrometres, &dash_micrometres);
    pljoin(x, from, x, to);
    pllsty(1);
  }

  std::span<const Curves> runs_;
  std::size_t columns_;
  std::size_t rows_;
  double panel_height_;
  double width_;
  double height_ = 0;
  std::vector<Key> legend_;
  double legend_height_ = 1.6 * legend_row;
};

}  // namespace

void draw_page(std::span<const Curves> runs, std::span<const std::string> metrics) {
  const Page page(runs, metrics.size());
  for (std::size_t number = 0; number < metrics.size(); ++number)
    page.draw_panel(number, metrics[number]);
  page.draw_legend();
}

}  // namespace shardkeep
