// An optimizer is stored as the values `groups/N`, `parameters/NAME` and `order`, and the tensors
// `FIELD/NAME`. NAME is the parameter's name in the files.
#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include <shardkeep/torch/optimizer.hpp>
#include <shardkeep/torch/tensor.hpp>

#include "base/error.hpp"
#include "torch/optimizer_kinds.hpp"
#include "torch/spans.hpp"

namespace shardkeep {
namespace {

Slot prefixed(const std::string& prefix, Slot slot) {
  slot.name = prefix + "/" + slot.name;
  slot.own_name = prefix + "/" + slot.own_name;
  return slot;
}

/// Options of Python's optimizers that choose an implementation, or that are a scheduler's notes.
bool changes_no_step(const std::string& option) {
  static const std::set<std::string> harmless{
      "foreach",       "fused",       "capturable", "differentiable", "decoupled_weight_decay",
      "name",          "initial_lr",  "max_lr",     "min_lr",         "swa_lr",
      "base_momentum", "max_momentum"};
  return harmless.contains(option);
}

using Memory = std::tuple<const void*, std::int64_t, at::ScalarType, Shape, Shape>;

/// The same for a tensor and a detached or viewed one of the same elements.
Memory memory_of(const at::Tensor& tensor) {
  if (!tensor.has_storage()) return {tensor.unsafeGetTensorImpl(), 0, tensor.scalar_type(), {}, {}};
  return {tensor.storage().unsafeGetStorageImpl(), tensor.storage_offset(), tensor.scalar_type(),
          tensor.sizes().vec(), tensor.strides().vec()};
}

class OptimizerWalk {
 public:
  OptimizerWalk(Entries& entries, torch::optim::Optimizer& optimizer, const Weights& weights,
                std::shared_ptr<const OptimizerKind> kind)
      : entries_(entries), optimizer_(optimizer), weights_(weights), kind_(std::move(kind)) {
    for (const auto& span : weights.spans) {
      spans_[span.tensor.unsafeGetTensorImpl()].push_back(&span);
      by_memory_.try_emplace(memory_of(span.tensor), span.tensor.unsafeGetTensorImpl());
    }
  }

  void run() {
    auto& groups = optimizer_.param_groups();
    for (std::size_t group = 0; group < groups.size(); ++group) {
      declare_group(group);
      for (const at::Tensor& tensor : groups[group].params()) {
        auto spans = spans_.find(tensor.unsafeGetTensorImpl());
        if (spans == spans_.end()) spans = spans_.find(by_memory_[memory_of(tensor)]);
        if (spans == spans_.end()) {
          fail(ErrorKind::misuse,
               "group {} trains a tensor that is not among the parameters or weights that the "
               "optimizer was added with",
               group);
        }
        // A tied parameter may be listed twice.
        if (!spans->second.empty()) declare_tensor(tensor, group, std::exchange(spans->second, {}));
      }
    }
    // Only an export needs it. The stages of a pipeline each have their own.
    if (entries_.stored() == nullptr || entries_.stored_value("order") != nullptr) {
      entries_.value(Slot{.name = "order", .buffer = true}, order_, {});
    }
  }

 private:
  struct Named {
    const Weights::Span* span;
    Slot slot;
    Slot summary;  // Of the value `parameters/NAME`.
  };

  void declare_group(std::size_t group) {
    const std::string name = fmt::format("groups/{}", group);
    if (const Json* stored = entries_.stored_value(name);
        stored != nullptr && stored->value("optimizer", "") != kind_->name) {
      fail(ErrorKind::mismatch, "it was saved from {}, and this is {}; nothing was loaded",
           stored->value("optimizer", "another optimizer"), kind_->name);
    }
    auto& options = optimizer_.param_groups()[group].options();
    Json current = kind_->get_options(options);
    current["optimizer"] = kind_->name;
    if (entries_.will_load({.name = name})) compare_options(name, current);
    // In place, since a rebuilt group would lose the options that equal the defaults.
    entries_.value(
        Slot{.name = name}, std::move(current),
        [&options, kind = kind_](const Json& stored) { kind->set_options(options, stored); });
  }

  void compare_options(const std::string& group, const Json& current) {
    const Json* stored = entries_.stored_value(group);
    if (stored == nullptr) return;
    for (const auto& [option, value] : stored->items()) {
      if (!current.contains(option)) {
        if (value.is_null() || value == false || changes_no_step(option)) continue;
        fail(ErrorKind::mismatch,
             "it was saved with {}={}, which LibTorch's {} lacks; nothing was loaded", option,
             value.dump(), kind_->name);
      }
      if (value == current[option]) continue;
      entries_.note(fmt::format("{}/{}: the stored {} of {} is in force, and not the program's {}",
                                entries_.component(), group, option, value.dump(),
                                current[option].dump()));
    }
  }

  void declare_tensor(const at::Tensor& tensor, std::size_t group,
                      const std::vector<const Weights::Span*>& spans) {
    std::vector<Named> names;
    for (const auto* span : spans) {
      Slot slot = slot_of(entries_, weights_, *span);
      Slot summary{.name = "parameters/" + slot.name, .skipped = slot.skipped, .may_differ = true};
      check_placement(slot);
      names.push_back({span, std::move(slot), std::move(summary)});
    }
    order_.push_back(names.front().slot.name);
    std::optional<ParameterState> state;
    if (const auto found = optimizer_.state().find(tensor.unsafeGetTensorImpl());
        found != optimizer_.state().end()) {
      state = kind_->get_state(*found->second);
    }
    if (entries_.stored() != nullptr) state = prepare_restore(tensor, group, names, state);

    const Json summary{{"group", group}, {"state", state ? state->numbers : Json()}};
    for (const Named& named : names) {
      entries_.value(named.summary, summary, {});
      if (!state) continue;
      for (const auto& [field, moment] : state->tensors) {
        Slot slot = prefixed(field, named.slot);
        slot.may_differ = true;
        if (entries_.stored() != nullptr && !entries_.will_load(named.summary)) slot.skipped = true;
        detail::declare_tensor(entries_, std::move(slot), part_of(moment, *named.span));
      }
    }
  }

  void check_placement(const Slot& slot) const {
    if (std::holds_alternative<PerRank>(slot.placement.kind)) {
      fail(ErrorKind::misuse,
           "{} is per rank, which optimizer state cannot follow; give each rank's parameter a name "
           "of its own instead",
           slot.name);
    }
    if (kind_->spans_all_parameters() &&
        (slot.placement.window ||
         !std::holds_alternative<Placement::Replicated>(slot.placement.kind))) {
      fail(ErrorKind::misuse, "{} needs replicated parameters, and {} is not", kind_->name,
           slot.name);
    }
  }

  /// The stored parameter whose numbers this tensor takes, or null. A flat buffer has one step
  /// count, so all that it spans must agree.
  const Named* choose(const std::vector<Named>& names, std::size_t group) const {
    const Named* chosen = nullptr;
    for (const Named& named : names) {
      if (!entries_.will_load(named.summary)) continue;
      const Json& stored = *entries_.stored_value(named.summary.name);
      if (stored.at("group") != group) {
        fail(ErrorKind::mismatch,
             "{} was saved in group {}, and is now in group {}; nothing was loaded",
             named.slot.name, stored["group"].dump(), group);
      }
      if (chosen == nullptr) chosen = &named;
      const Json& first = *entries_.stored_value(chosen->summary.name);
      if (first != stored) {
        fail(ErrorKind::mismatch,
             "{} and {} are in one tensor now, and were saved with the states {} and {}; nothing "
             "was loaded",
             chosen->slot.name, named.slot.name, first.at("state").dump(),
             stored.at("state").dump());
      }
    }
    return chosen;
  }

  /// Makes the tensors that the restore fills. The optimizer gets them only if it succeeds.
  std::optional<ParameterState> prepare_restore(const at::Tensor& tensor, std::size_t group,
                                                const std::vector<Named>& names,
                                                const std::optional<ParameterState>& current) {
    const Named* chosen = choose(names, group);
    if (chosen == nullptr) {
      skip_moments(names);
      return std::nullopt;
    }
    const Json& numbers = entries_.stored_value(chosen->summary.name)->at("state");
    std::optional<ParameterState> state;
    if (!numbers.is_null()) {
      state = {numbers, kind_->spans_all_parameters()
                            ? stored_vectors(tensor, chosen->slot)
                            : stored_moments(tensor, chosen->slot, current)};
    } else if (kind_->needs_state) {
      fail(ErrorKind::mismatch, "{} was saved without the state that {} needs; nothing was loaded",
           chosen->slot.name, kind_->name);
    }
    entries_.after_restore([&optimizer = optimizer_, kind = kind_, tensor, state] {
      optimizer.state().erase(tensor.unsafeGetTensorImpl());
      if (state) optimizer.state()[tensor.unsafeGetTensorImpl()] = kind->make_state(*state);
    });
    return state;
  }

  /// Tells the restore that the stored moments of skipped parameters are not unexpected.
  void skip_moments(const std::vector<Named>& names) {
    for (const Named& named : names) {
      for (const std::string& field : kind_->moments) {
        Slot slot = prefixed(field, named.slot);
        slot.skipped = true;
        if (entries_.stored_tensor(slot.name) != nullptr) entries_.tensor(std::move(slot), {});
      }
    }
  }

  std::map<std::string, at::Tensor> stored_moments(
      const at::Tensor& tensor, const Slot& slot,
      const std::optional<ParameterState>& current) const {
    std::map<std::string, at::Tensor> moments;
    for (const std::string& field : kind_->moments) {
      if (entries_.stored_tensor(prefixed(field, slot).name) == nullptr) continue;
      const bool reusable = current && current->tensors.contains(field);
      moments[field] = reusable ? current->tensors.at(field) : at::zeros_like(tensor.detach());
    }
    return moments;
  }

  std::map<std::string, at::Tensor> stored_vectors(const at::Tensor& tensor,
                                                   const Slot& slot) const {
    std::map<std::string, at::Tensor> vectors;
    for (const TensorInfo& stored : entries_.stored()->tensors) {
      const std::string field = stored.key.name.substr(0, stored.key.name.find('/'));
      if (stored.key.component != entries_.component() ||
          stored.key.name != prefixed(field, slot).name) {
        continue;
      }
      // It starts `H_diag` as the integer 1.
      const auto type = stored.dtype == DType::int64 ? at::kLong : tensor.scalar_type();
      vectors[field] = at::zeros(stored.shape, tensor.options().dtype(type));
    }
    return vectors;
  }

  Entries& entries_;
  torch::optim::Optimizer& optimizer_;
  const Weights& weights_;
  std::shared_ptr<const OptimizerKind> kind_;
  std::vector<std::string> order_;
  std::map<Memory, const void*> by_memory_;
  std::unordered_map<const void*, std::vector<const Weights::Span*>> spans_;
};

}  // namespace

Component detail::optimizer_component(torch::optim::Optimizer& optimizer, const Weights& weights) {
  return [&optimizer, &weights, kind = std::make_shared<const OptimizerKind>(kind_of(optimizer))](
             Entries& entries) { OptimizerWalk(entries, optimizer, weights, kind).run(); };
}

Component detail::optimizer_component(torch::optim::Optimizer& optimizer,
                                      const torch::nn::Module& module) {
  return [&optimizer, &module,
          kind = std::make_shared<const OptimizerKind>(kind_of(optimizer))](Entries& entries) {
    OptimizerWalk(entries, optimizer, own_weights(module), kind).run();
  };
}

}  // namespace shardkeep
