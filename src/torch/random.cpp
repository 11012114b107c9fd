#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include <map>

#include <shardkeep/torch/random.hpp>

namespace shardkeep {
namespace {

using Generators = std::map<std::string, at::Generator>;

/// They are one value, so that a job on a GPU and one without can load each other's.
void declare_generators(Entries& entries, const Generators& generators, const std::string& id) {
  Json current = Json::object();
  for (auto [name, generator] : generators) {
    const std::scoped_lock lock(generator.mutex());
    const at::Tensor state = generator.get_state();
    const auto* bytes = state.const_data_ptr<std::uint8_t>();
    current[name] = Json::binary({bytes, bytes + state.numel()});
  }
  const auto load = [generators](const Json& stored) {
    for (auto [name, generator] : generators) {
      if (!stored.contains(name)) continue;
      std::vector<std::uint8_t> bytes = stored[name].get_binary();
      const std::scoped_lock lock(generator.mutex());
      generator.set_state(at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte));
    }
  };
  declare_stream(entries, id, std::move(current), load, [generators](std::uint64_t seed) {
    for (auto [name, generator] : generators) {
      const std::scoped_lock lock(generator.mutex());
      generator.set_current_seed(seed);
    }
  });
}

}  // namespace

Component rng(std::string id) {
  return [id = std::move(id)](Entries& entries) {
    Generators generators{{"torch", at::globalContext().defaultGenerator(at::kCPU)}};
    if (const auto type = at::getAccelerator(); type && at::accelerator::deviceCount() > 0) {
      const at::Device device(*type, at::accelerator::getDeviceIndex());
      generators.emplace("torch_device", at::globalContext().defaultGenerator(device));
    }
    declare_generators(entries, generators, id);
  };
}

Component rng(at::Generator generator, std::string id) {
  return [generator = std::move(generator), id = std::move(id)](Entries& entries) {
    declare_generators(entries,
                       {{generator.device().is_cpu() ? "torch" : "torch_device", generator}}, id);
  };
}

}  // namespace shardkeep
