#include "plot/plot.hpp"

#include <set>

#include "base/error.hpp"
#include "base/folder.hpp"
#include "base/hash.hpp"
#include "base/suggestion.hpp"
#include "catalog/paths.hpp"

namespace shardkeep {
namespace {

std::string picture_name(const std::string& metric) {
  const std::string name = escape_file_name(metric);
  return (name.empty() || name.size() > 200 ? to_hex(checksum(metric)) : name) + ".png";
}

std::vector<std::string> metrics_to_draw(std::span<const Curves> runs,
                                         std::vector<std::string> wanted) {
  std::set<std::string> all;
  for (const Curves& run : runs) {
    for (const auto& [name, metric] : run.metrics()) all.insert(name);
  }
  std::vector<std::string> known(all.begin(), all.end());
  for (const std::string& name : wanted) {
    if (!all.contains(name))
      fail(ErrorKind::misuse, "no run has numbers for the metric {:?}{}", name,
           suggestion(name, known));
  }
  return wanted.empty() ? std::move(known) : std::move(wanted);
}

}  // namespace

std::vector<fs::path> draw_each(std::span<const Curves> runs, std::vector<std::string> metrics,
                                const fs::path& folder) {
  if (fs::is_symlink(folder))
    fail_at(folder, ErrorKind::misuse, "it is a symbolic link, which is never followed");
  std::vector<fs::path> paths;
  for (const std::string& metric : metrics_to_draw(runs, std::move(metrics))) {
    make_folders(folder);
    replace_file(paths.emplace_back(folder / picture_name(metric)), draw_png(runs, {&metric, 1}));
  }
  return paths;
}

std::vector<fs::path> draw_together(std::span<const Curves> runs, std::vector<std::string> metrics,
                                    const fs::path& file) {
  constexpr std::size_t most_panels = 12;
  metrics = metrics_to_draw(runs, std::move(metrics));
  if (metrics.empty()) return {};
  if (metrics.size() > most_panels) {
    fail(ErrorKind::misuse,
         "one picture takes {} metrics, and these are {}; name some, or draw into a folder",
         most_panels, metrics.size());
  }
  make_folders(fs::absolute(file).parent_path());
  replace_file(file, draw_png(runs, metrics));
  return {file};
}

}  // namespace shardkeep
