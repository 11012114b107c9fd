#include "catalog/retention.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "base/error.hpp"
#include "base/json.hpp"

namespace shardkeep {
namespace {

using Live = std::vector<const Listing*>;

void keep_multiples(const Live& live, std::int64_t period, std::set<Version>& kept) {
  std::int64_t reached = 0;
  for (const Listing* listing : live) {
    if (listing->step / period <= reached) continue;
    reached = listing->step / period;
    kept.insert(listing->version);
  }
}

void keep_best(const Live& live, const Best& best, std::set<Version>& kept) {
  std::vector<std::pair<double, Version>> ranking;  // Of equals, the earlier wins.
  for (const Listing* listing : live) {
    const auto metrics = flatten(listing->metrics);
    const auto found = metrics.find(best.metric);
    if (found == metrics.end() || !found->second.is_number()) continue;
    const auto value = found->second.get<double>();
    if (std::isfinite(value))
      ranking.emplace_back(best.goal == Goal::min ? value : -value, listing->version);
  }
  std::ranges::sort(ranking);
  for (const auto& [value, version] : ranking | std::views::take(best.count)) kept.insert(version);
}

}  // namespace

void check_keep(const Keep& keep) {
  const int last = keep.last.value_or(0);
  const int best = keep.best ? keep.best->count : 0;
  const double age = keep.younger_than_seconds.value_or(0);
  if (last < 0 || best < 0 || !(age >= 0) || keep.every_steps.value_or(1) < 1) {
    fail(ErrorKind::misuse, "the numbers in `keep` must not be negative, nor every_steps zero");
  }
  if (keep.best && keep.best->metric.empty())
    fail(ErrorKind::misuse, "keep.best needs a metric's name");
  if (!keeps_everything(keep) && last == 0 && best == 0 && age == 0 && !keep.every_steps) {
    fail(ErrorKind::misuse,
         "this policy would keep nothing; set no rule at all to keep everything");
  }
}

bool keeps_everything(const Keep& keep) {
  return !keep.last && !keep.every_steps && !keep.best && !keep.younger_than_seconds;
}

bool lacks_best_metric(const std::vector<Listing>& versions, const Keep& keep) {
  return keep.best && std::ranges::none_of(versions, [&](const Listing& listing) {
           return flatten(listing.metrics).contains(keep.best->metric);
         });
}

std::vector<Version> expired(const std::vector<Listing>& versions, const Keep& keep,
                             double now_seconds) {
  Keep usable = keep;
  if (lacks_best_metric(versions, keep)) usable.best.reset();
  if (keeps_everything(usable)) return {};
  Live live;
  for (const Listing& listing : versions) {
    if (!listing.abandoned && listing.problem.empty()) live.push_back(&listing);
  }
  std::set<Version> kept;
  for (const Listing* listing :
       live | std::views::reverse | std::views::take(keep.last.value_or(0))) {
    kept.insert(listing->version);
  }
  if (keep.every_steps) keep_multiples(live, *keep.every_steps, kept);
  if (keep.best) keep_best(live, *keep.best, kept);

  std::vector<Version> result;
  for (const Listing& listing : versions) {
    const bool young = keep.younger_than_seconds &&
                       now_seconds - listing.time_seconds < *keep.younger_than_seconds;
    if (!young && !kept.contains(listing.version) && !listing.current && !listing.pinned &&
        listing.problem.empty()) {
      result.push_back(listing.version);
    }
  }
  return result;
}

}  // namespace shardkeep
