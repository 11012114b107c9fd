#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include <map>

#include <shardkeep/torch/random.hpp>

namespace shardkeep {
namespace {

using Generators = std::map<std::string, at::Generator>;

/// A device of the state goes by its place among those, since a resumed rank may have others.
const std::string current_device = "torch_device";
const std::string first_of_state = "torch_device_0";

/// They are one value, so that a job on a GPU and one without can load each other's.
void declare_generators(Entries& entries, const Generators& generators, const std::string& id) {
  Json current = Json::object();
  for (auto [name, generator] : generators) {
    if (name == first_of_state && generator == generators.at(current_device)) continue;
    const std::scoped_lock lock(generator.mutex());
    const at::Tensor state = generator.get_state();
    const auto* bytes = state.const_data_ptr<std::uint8_t>();
    current[name] = Json::binary({bytes, bytes + state.numel()});
  }
  const auto load = [generators](const Json& stored) {
    for (auto [name, generator] : generators) {
      const auto& key = name == first_of_state && !stored.contains(name) ? current_device : name;
      if (!stored.contains(key)) continue;
      std::vector<std::uint8_t> bytes = stored[key].get_binary();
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
  const auto declare = [id = std::move(id)](Entries& entries, const std::vector<int>& devices) {
    Generators generators{{"torch", at::globalContext().defaultGenerator(at::kCPU)}};
    if (const auto type = at::getAccelerator(); type && at::accelerator::deviceCount() > 0) {
      const auto add = [&](const std::string& name, int index) {
        const at::Device device(*type, static_cast<at::DeviceIndex>(index));
        generators.emplace(name, at::globalContext().defaultGenerator(device));
      };
      add(current_device, at::accelerator::getDeviceIndex());
      for (std::size_t place = 0; place < devices.size(); ++place)
        add(current_device + "_" + std::to_string(place), devices[place]);
    }
    declare_generators(entries, generators, id);
  };
  return [declare](Entries& entries) { detail::after_walk(entries, declare); };
}

Component rng(at::Generator generator, std::string id) {
  return [generator = std::move(generator), id = std::move(id)](Entries& entries) {
    declare_generators(entries,
                       {{generator.device().is_cpu() ? "torch" : current_device, generator}}, id);
  };
}

}  // namespace shardkeep
