// Draws what runs have stored.
#include <shardkeep/run.hpp>

#include "base/error.hpp"
#include "catalog/catalog.hpp"
#include "plot/plot.hpp"
#include "store/s3/remote_run.hpp"

namespace shardkeep {
namespace {

Curves curves_of(const Address& address, const S3& s3, double smoothing) {
  const Run run(address.run, {}, s3);
  Curves curves(address.run.string() + (address.selector.empty() ? "" : "@" + address.selector),
                smoothing);
  curves.add(run.stats(address.selector));
  const Manifest last = require(paths_of_run(address.run, s3), address.selector).manifest;
  curves.version_steps = {static_cast<double>(last.step)};
  for (const Listing& one : run.list()) {
    if (one.problem.empty() && one.version < last.version && !last.abandoned.contains(one.version))
      curves.version_steps.push_back(static_cast<double>(one.step));
  }
  return curves;
}

}  // namespace

std::vector<fs::path> plot(const std::vector<Address>& runs, const Plot& options, const S3& s3) {
  return at_site({}, [&] {
    if (runs.empty() || runs.size() > most_runs)
      fail(ErrorKind::misuse, "a plot takes from 1 to {} runs, and not {}", most_runs, runs.size());
    if (!(options.smoothing >= 0 && options.smoothing < 1))
      fail(ErrorKind::misuse, "the smoothing must be at least 0 and below 1");
    if (options.destination.empty() || is_s3_address(options.destination))
      fail(ErrorKind::misuse, "name a folder to draw into");
    std::vector<Curves> curves;
    curves.reserve(runs.size());
    for (const Address& address : runs) curves.push_back(curves_of(address, s3, options.smoothing));
    const bool is_file =
        options.destination.extension() == ".png" && !fs::is_directory(options.destination);
    return (is_file ? draw_together : draw_each)(curves, options.metrics, options.destination);
  });
}

}  // namespace shardkeep
