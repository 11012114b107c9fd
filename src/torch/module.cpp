#include <shardkeep/torch/module.hpp>
#include <shardkeep/torch/tensor.hpp>

namespace shardkeep {

void detail::declare_module(Entries& entries, const torch::nn::Module& module) {
  for (const auto& named : module.named_parameters()) {
    declare_tensor(entries, entries.slot(named.key()), named.value());
  }
  for (const auto& named : module.named_buffers()) {
    Slot slot = entries.slot(named.key());
    slot.buffer = true;
    declare_tensor(entries, std::move(slot), named.value());
  }
}

}  // namespace shardkeep
