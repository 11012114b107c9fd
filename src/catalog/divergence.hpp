// Tells a version that has diverged from one that holds -inf on purpose, as in a mask.
#pragma once

#include <functional>

#include "catalog/manifest.hpp"

namespace shardkeep {

/// Fills in `manifest.non_finite`, given what the save has `found` in the tensors that it wrote.
/// `parent` is called only if it is needed, and gives nothing if that version cannot be read.
void judge_tensors(Manifest& manifest, const std::map<TensorKey, NonFinite>& found,
                   const std::function<std::optional<Manifest>()>& parent);

/// The names of the metrics that are not finite.
[[nodiscard]] std::vector<std::string> diverged_metrics(const Json& metrics);
/// Those, and then the tensors by which the version has diverged.
[[nodiscard]] std::vector<std::string> diverged_by(const Manifest& manifest);
/// How many other tensors have gained -inf in an earlier version. They may well be masks.
[[nodiscard]] std::size_t doubtful_tensors(const Manifest& manifest);

}  // namespace shardkeep
