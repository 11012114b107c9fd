#include "catalog/scores.hpp"

#include "catalog/stats.hpp"

namespace shardkeep {

std::optional<double> score_of(const Json& value) {
  if (value.is_array() && value.size() == 1) return score_of(value[0]);
  return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
}

const Json* find_metric(const Json& metrics, std::string_view name) {
  const auto whole = metrics.find(name);
  if (whole != metrics.end() && (!whole->is_object() || whole->empty())) return &*whole;
  for (auto at = name.find('/'); at != std::string_view::npos; at = name.find('/', at + 1)) {
    const auto outer = metrics.find(name.substr(0, at));
    if (outer == metrics.end()) continue;
    if (const Json* inner = find_metric(*outer, name.substr(at + 1))) return inner;
  }
  return nullptr;
}

std::optional<double> score_in(const Json& metrics, std::string_view name) {
  const Json* value = find_metric(metrics, name);
  return value == nullptr ? std::nullopt : score_of(*value);
}

Json new_scores(const Json& metrics, const Json& known) {
  Json scores = Json::object();
  for (const auto& [name, value] : metrics.items()) {
    const Json old = known.contains(name) ? known[name] : Json();
    if (value.is_object()) {
      if (Json inner = new_scores(value, old); !inner.empty()) scores[name] = std::move(inner);
    } else if (score_of(value) && encode(value) != encode(old)) {
      scores[name] = value;
    }
  }
  return scores;
}

std::optional<std::int64_t> last_step_with(const std::string& metric, std::string_view lines) {
  // Only lines that have the metric's outermost key are parsed.
  std::string key = Json(metric.substr(0, metric.find('/'))).dump();
  key.pop_back();
  for (auto at = lines.rfind(key); at != std::string_view::npos; at = lines.rfind(key)) {
    const auto start = lines.rfind('\n', at) + 1;
    for (const Json& row : parse_stats(lines.substr(start, lines.find('\n', at) - start))) {
      if (score_in(row["metrics"], metric)) return row["step"];
    }
    lines = lines.substr(0, start);
  }
  return std::nullopt;
}

std::map<Version, Json> logged_scores(std::string_view lines,
                                      const std::function<std::optional<Summary>()>& next_older) {
  std::vector<Summary> versions;
  std::map<std::int64_t, std::size_t> by_step;  // Of versions with one step, the newest counts.
  std::map<std::size_t, Json> logged;
  bool has_all = false;
  for_each_step(lines, [&](std::int64_t step, std::string_view line) {
    while (!has_all && (versions.empty() || versions.back().step > step)) {
      auto older = next_older();
      has_all = !older;
      if (!older) break;
      by_step.emplace(older->step, versions.size());
      versions.push_back(std::move(*older));
    }
    if (const auto found = by_step.find(step); found != by_step.end()) {
      for (const Json& row : parse_stats(line)) logged[found->second].update(row["metrics"], true);
    }
  });
  std::map<Version, Json> scores;
  for (const auto& [index, metrics] : logged) {
    if (Json more = new_scores(metrics, versions[index].metrics); !more.empty())
      scores[versions[index].version] = std::move(more);
  }
  return scores;
}

}  // namespace shardkeep
