// Sets PLplot up to draw into memory.
#include <plplot.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>

#include "base/bundled.hpp"
#include "base/error.hpp"
#include "plot/page.hpp"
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

constexpr const char* device = "pngcairo";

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

std::string draw_png(std::span<const Curves> runs, std::span<const std::string> metrics) {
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
  draw_page(runs, metrics);
  plend1();  // It closes the file.
  plsstrm(applications);
  const std::unique_ptr<char, void (*)(void*)> owned(bytes, std::free);
  return {bytes, size};
}

}  // namespace shardkeep
