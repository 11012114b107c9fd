#include <algorithm>
#include <map>
#include <set>

#include <shardkeep/torch/tensor.hpp>
#include <shardkeep/torch/weights.hpp>

#include "base/buffer.hpp"
#include "base/error.hpp"
#include "layout/region.hpp"
#include "torch/spans.hpp"

namespace shardkeep {
namespace {

/// Calls `visit(position, parameter, names)` for the chosen parameters, or else for all.
template <class Visit>
std::size_t for_each_parameter(const torch::nn::Module& module, std::vector<at::Tensor> chosen,
                               Visit visit) {
  std::map<const void*, std::vector<std::string>> names;
  const bool all = chosen.empty();
  for (const auto& named : module.named_parameters()) {
    auto& known = names[named.value().unsafeGetTensorImpl()];
    if (all && known.empty()) chosen.push_back(named.value());
    known.push_back(named.key());
  }
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    const auto found = names.extract(chosen[i].unsafeGetTensorImpl());
    if (found.empty()) {
      fail(ErrorKind::misuse, "parameter number {} is listed twice, or is not the module's", i);
    }
    visit(i, chosen[i], found.mapped());
  }
  return chosen.size();
}

void copy_from_parameter(const Weights::Span& span) {
  const at::NoGradGuard no_grad;
  part_of(span.tensor, span)
      .copy_(span.is_flat ? span.parameter.reshape(-1).narrow(0, span.in_parameter, span.elements)
                          : span.parameter);
}

}  // namespace

Weights own_weights(const torch::nn::Module& module) {
  Weights weights{&module, {}};
  for (const auto& named : module.named_parameters()) {
    weights.spans.push_back(
        {named.key(), named.value(), named.value(), false, 0, 0, named.value().numel()});
  }
  return weights;
}

Weights flat_buffer(const torch::nn::Module& module, const at::Tensor& shard, std::int64_t begin,
                    const FlatOrder& order) {
  if (!shard.defined() || shard.dim() != 1 || begin < 0 || order.align_elements < 1) {
    fail(
        ErrorKind::misuse,
        "a flat buffer needs a shard of one dimension, a start of 0 or more, and an alignment of 1 "
        "or more");
  }
  const Range held{begin, begin + shard.numel()};
  Weights weights{&module, {}};
  std::int64_t start = 0;
  for_each_parameter(module, order.parameters, [&](auto, const at::Tensor& parameter, auto& names) {
    start = round_up(start, order.align_elements);
    const auto end = start + parameter.numel();
    const Range shared{std::clamp(held.begin, start, end), std::clamp(held.end, start, end)};
    // Spans that are empty count too: a split needs the size of every rank's parameter.
    for (const std::string& name : names) {
      weights.spans.push_back({name, parameter, shard, true, shared.begin - start,
                               shared.empty() ? 0 : shared.begin - begin, shared.size()});
    }
    start = end;
  });
  return weights;
}

Weights master_weights(const torch::nn::Module& module, const std::vector<at::Tensor>& masters,
                       const std::vector<at::Tensor>& parameters) {
  Weights weights{&module, {}};
  const auto count =
      for_each_parameter(module, parameters, [&](auto i, const at::Tensor& parameter, auto& names) {
        if (i >= masters.size()) return;
        if (masters[i].sizes() != parameter.sizes()) {
          fail(ErrorKind::misuse, "master number {} has the shape {}, and its parameter {} has {}",
               i, shape_text(masters[i].sizes().vec()), names[0],
               shape_text(parameter.sizes().vec()));
        }
        for (const std::string& name : names) {
          weights.spans.push_back({name, parameter, masters[i], false, 0, 0, parameter.numel()});
        }
      });
  if (count != masters.size()) {
    fail(ErrorKind::misuse, "there are {} masters for {} parameters", masters.size(), count);
  }
  return weights;
}

Slot slot_of(Entries& entries, const Weights& weights, const Weights::Span& span) {
  Slot slot = entries.slot_of(State::identity(*weights.module), span.name);
  if (!span.is_flat) return slot;
  if (auto& window = slot.placement.window) {
    window->begin += span.in_parameter;
  } else {
    window = {span.parameter.sizes().vec(), span.in_parameter};
  }
  return slot;
}

at::Tensor part_of(const at::Tensor& tensor, const Weights::Span& span) {
  return span.is_flat ? tensor.detach().narrow(0, span.in_tensor, span.elements) : tensor;
}

Component Adapter<Weights>::component(const Weights& weights) {
  return [&weights](Entries& entries) {
    std::set<const void*> loaded;
    for (const Weights::Span& span : weights.spans) {
      Slot slot = slot_of(entries, weights, span);
      if (entries.will_load(slot)) loaded.insert(span.parameter.unsafeGetTensorImpl());
      detail::declare_tensor(entries, std::move(slot), part_of(span.tensor, span));
    }
    entries.after_restore([&weights, loaded = std::move(loaded)] {
      for (const Weights::Span& span : weights.spans) {
        if (!loaded.contains(span.parameter.unsafeGetTensorImpl())) copy_from_parameter(span);
      }
    });
  };
}

}  // namespace shardkeep
