#include "catalog/divergence.hpp"

#include <algorithm>
#include <cmath>

namespace shardkeep {
namespace {

bool is_finite(const Json& value) {
  if (value.is_structured()) return std::all_of(value.begin(), value.end(), is_finite);
  return !value.is_number_float() || std::isfinite(value.get<double>());
}

/// What a tensor may hold without having diverged.
NonFinite usual_in(const TensorInfo& tensor, const std::optional<Manifest>& parent) {
  constexpr NonFinite infinities = has_plus_infinity | has_minus_infinity;
  if (!parent) return infinities;
  const TensorInfo* before = parent->find(tensor.key);
  if (before == nullptr) return infinities | has_nan;
  if (!parent->non_finite) return infinities | (before->digest == tensor.digest ? has_nan : 0);
  const auto earlier = parent->non_finite->find(tensor.key);
  const NonFinite usual = earlier == parent->non_finite->end() ? 0 : earlier->second.usual;
  return (usual & has_nan) != 0 ? infinities | has_nan : usual;  // Nothing is worse than NaN.
}

NonFiniteValues judged_values(NonFinite held, const TensorInfo& tensor,
                              const std::optional<Manifest>& parent) {
  const auto usual = static_cast<NonFinite>(held & usual_in(tensor, parent));
  const bool is_listed = parent && parent->non_finite && parent->non_finite->contains(tensor.key);
  const NonFinite before = is_listed ? parent->non_finite->at(tensor.key).held : 0;
  return {held, usual, static_cast<NonFinite>(held & ~usual & ~before)};
}

bool is_doubtful(const NonFiniteValues& values) {
  return (values.held & ~values.usual) == has_minus_infinity && values.fresh == 0;
}

}  // namespace

void judge_tensors(Manifest& manifest, const std::map<TensorKey, NonFinite>& found,
                   const std::function<std::optional<Manifest>()>& parent) {
  auto& judged = manifest.non_finite.emplace();
  const auto is_linked = [&](const TensorInfo& tensor) {
    return manifest.files.at(tensor.file).version_id != manifest.id;
  };
  if (found.empty() && std::ranges::none_of(manifest.tensors, is_linked)) return;
  const auto before = manifest.parent > 0 ? parent() : Manifest();
  for (const TensorInfo& tensor : manifest.tensors) {
    if (const auto written = found.find(tensor.key); written != found.end()) {
      judged[tensor.key] = judged_values(written->second, tensor, before);
    } else if (before && before->non_finite && before->non_finite->contains(tensor.key) &&
               is_linked(tensor)) {
      judged[tensor.key] = judged_values(before->non_finite->at(tensor.key).held, tensor, before);
    }
  }
}

std::vector<std::string> diverged_metrics(const Json& metrics) {
  std::vector<std::string> names;
  if (is_finite(metrics)) return names;
  for (const auto& [name, value] : flatten(metrics)) {
    if (!is_finite(value)) names.push_back(name);
  }
  return names;
}

std::vector<std::string> diverged_by(const Manifest& manifest) {
  auto names = diverged_metrics(manifest.metrics);
  if (!manifest.non_finite) return names;
  for (const auto& [key, values] : *manifest.non_finite) {
    if (values.held != values.usual && !is_doubtful(values)) names.push_back(key.text());
  }
  return names;
}

std::size_t doubtful_tensors(const Manifest& manifest) {
  if (!manifest.non_finite) return 0;
  return std::ranges::count_if(*manifest.non_finite,
                               [](const auto& entry) { return is_doubtful(entry.second); });
}

}  // namespace shardkeep
