// A score is a metric that `keep.best` can rank by. One that is logged for a version's step, but
// not with its save, is attached to the version as an evaluator's would be.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string_view>

#include "catalog/catalog.hpp"

namespace shardkeep {

/// The value of a number, or of an array with one number.
[[nodiscard]] std::optional<double> score_of(const Json& value);
/// What `flatten` would give under this name, or null.
[[nodiscard]] const Json* find_metric(const Json& metrics, std::string_view name);
[[nodiscard]] std::optional<double> score_in(const Json& metrics, std::string_view name);

/// The scores among some metrics, nested as they are there, that `known` does not have already.
[[nodiscard]] Json new_scores(const Json& metrics, const Json& known = {});

/// The step of the last of these lines of stats that has the metric.
[[nodiscard]] std::optional<std::int64_t> last_step_with(const std::string& metric,
                                                         std::string_view lines);

/// By version, the new scores in lines of stats. `next_older` gives the versions that the lines
/// lead up to, newest first, and then nothing; it is asked for no more than the lines' steps call
/// for.
[[nodiscard]] std::map<Version, Json> logged_scores(
    std::string_view lines, const std::function<std::optional<Summary>()>& next_older);

}  // namespace shardkeep
