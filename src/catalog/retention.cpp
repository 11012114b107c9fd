#include "catalog/retention.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "base/error.hpp"
#include "base/json.hpp"
#include "catalog/scores.hpp"

namespace shardkeep {
namespace {

/// Versions of which each descends from those before it.
using Line = std::vector<const Summary*>;

bool is_good(const Summary* one) { return one->diverged.empty(); }

Line live_line(const std::vector<Summary>& versions) {
  Line line;
  for (const Summary& one : versions) {
    if (!one.abandoned && one.problem.empty()) line.push_back(&one);
  }
  return line;
}

/// Each leads up to a version that a roll-back has left behind, and may start with live ones.
std::vector<Line> abandoned_lines(const std::vector<Summary>& versions) {
  std::vector<Line> lines;
  std::set<Version> covered;
  for (const Summary& tip : versions | std::views::reverse) {
    if (!tip.abandoned || !tip.problem.empty() || covered.contains(tip.version)) continue;
    Line& line = lines.emplace_back();
    for (const Summary& one : versions) {
      if (one.version > tip.version || !one.problem.empty() ||
          tip.left_behind.contains(one.version))
        continue;
      line.push_back(&one);
      covered.insert(one.version);
    }
  }
  return lines;
}

void add_milestones(const Line& line, std::int64_t period, Line& kept) {
  std::int64_t reached = 0;
  for (const Summary* one : line) {
    if (one->step / period <= reached) continue;
    reached = one->step / period;
    kept.push_back(one);
  }
}

void add_best(const Line& line, const Best& best, Line& kept) {
  std::multimap<double, const Summary*> ranking;  // Of equals, the earlier wins.
  for (const Summary* one : line) {
    const double score = score_in(one->metrics, best.metric).value_or(NAN);
    if (std::isfinite(score)) ranking.emplace(best.goal == Goal::min ? score : -score, one);
  }
  for (const auto& [score, one] : ranking | std::views::take(best.count)) kept.push_back(one);
}

Line awaiting_in(const Line& line, const Keep& keep) {
  if (!keep.best || keep.best->count == 0) return {};
  const auto has_metric = [&](const Summary* one) {
    return find_metric(one->metrics, keep.best->metric) != nullptr;
  };
  return {std::find_if(line.rbegin(), line.rend(), has_metric).base(), line.end()};
}

/// The newest version that has not diverged. A run may also have a value that is never finite, or
/// that turns infinite on purpose. So the versions before its first turns for the worse count too.
void add_last_good(const Line& line, Line& kept) {
  constexpr std::size_t most_turns = 2;
  Line better_than_later;
  for (const Summary* one : line | std::views::reverse) {
    if (better_than_later.empty() || one->flaws() < better_than_later.back()->flaws())
      better_than_later.push_back(one);
  }
  // The first is the line's end, which is kept only if it is current.
  for (const Summary* one :
       better_than_later | std::views::drop(1) | std::views::reverse | std::views::take(most_turns))
    kept.push_back(one);
  const auto good = std::find_if(line.rbegin(), line.rend(), is_good);
  if (good != line.rbegin() && good != line.rend()) kept.push_back(*good);
}

/// A version that lacks a metric so far only looks good. So where a metric's last value is not
/// finite, this keeps the version that shows it, and the last good one that has the metric.
void add_last_good_by_metric(const Line& line, Line& kept) {
  if (std::ranges::all_of(line, is_good)) return;
  std::set<std::string> seen;
  std::map<std::string, const Summary*> open;
  for (const Summary* one : line | std::views::reverse) {
    for (const auto& [name, value] : flatten(one->metrics)) {
      if (seen.insert(name).second && std::ranges::count(one->diverged, name) > 0) open[name] = one;
      if (!is_good(one) || !open.contains(name)) continue;
      if (open[name] != line.back()) kept.push_back(open[name]);
      kept.push_back(one);
      open.erase(name);
    }
  }
}

/// What a person would go back to, however long ago it was saved.
Line landmarks_of(const Line& line, const Keep& keep) {
  Line kept = awaiting_in(line, keep);
  if (keep.every_steps) add_milestones(line, *keep.every_steps, kept);
  if (keep.best) add_best(line, *keep.best, kept);
  add_last_good(line, kept);
  add_last_good_by_metric(line, kept);
  return kept;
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

std::vector<Version> awaiting_score(const std::vector<Summary>& versions, const Keep& keep) {
  std::vector<Version> result;
  for (const Summary* one : awaiting_in(live_line(versions), keep)) result.push_back(one->version);
  return result;
}

std::vector<Version> expired(const std::vector<Summary>& versions, const Keep& keep,
                             double now_seconds) {
  const Line live = live_line(versions);
  Keep usable = keep;
  Line ranked;
  if (keep.best) add_best(live, *keep.best, ranked);
  if (ranked.empty()) usable.best.reset();
  if (keeps_everything(usable)) return {};
  std::set<Version> kept;
  for (const Summary* one : live | std::views::reverse | std::views::take(keep.last.value_or(0)))
    kept.insert(one->version);
  for (const Summary* one : landmarks_of(live, keep)) kept.insert(one->version);
  // A line that has diverged takes no one's place.
  const auto passes = [&](const Summary* old) {
    return std::ranges::any_of(live, [&](const Summary* one) {
      return one->step > old->step && one->diverged.size() <= old->diverged.size();
    });
  };
  for (const Line& line : abandoned_lines(versions)) {
    for (const Summary* one : landmarks_of(line, keep)) {
      if (one->abandoned && !passes(one)) kept.insert(one->version);
    }
  }

  std::vector<Version> result;
  for (const Summary& listing : versions) {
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
