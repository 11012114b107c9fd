#include <catch2/generators/catch_generators.hpp>

#include "torch/device/accelerator.hpp"

namespace test {
namespace {

const sk::Logging quiet{sk::LogLevel::off};

Tensors on_accelerator(const Tensors& tensors) {
  Tensors placed;
  for (const auto& [name, tensor] : tensors) placed[name] = tensor.to(accelerator());
  return placed;
}

Tensors many_tensors() {
  Tensors tensors;
  for (int i = 0; i < 100; ++i) tensors[std::to_string(i)] = torch::full({1 << 14}, i);
  return on_accelerator(tensors);
}

TEST_CASE("tensors on a device are saved in stream order and restored in place") {
  const bool overlap = GENERATE(false, true);
  const std::int64_t cap_bytes = GENERATE(std::int64_t{1} << 40, 1 << 20);
  torch::manual_seed(rank_in());
  Tensors tensors = on_accelerator({{"large", torch::randn({3000, 2001})},
                                    {"strided", torch::randn({2, 300, 201}).to(torch::kBFloat16)},
                                    {"complex", torch::randn({70, 9}, torch::kComplexDouble)}});
  tensors["strided"] = tensors["strided"][1].t();
  tensors["complex"] = tensors["complex"].t();
  Tensors expected;
  for (const auto& [name, tensor] : tensors) expected[name] = tensor.cpu().add(1);
  const TempRun run;
  sk::Checkpointer ckpt(
      MPI_COMM_WORLD, run,
      {.background = {.overlap = overlap, .staging_cap_bytes = cap_bytes}, .log = quiet});
  const sk::State state = state_of(tensors, sk::split(1));
  keep_busy();
  for (const auto& [name, tensor] : tensors) tensor.add_(1);
  ckpt.save_async(state, 1);
  ckpt.fence();
  for (const auto& [name, tensor] : tensors) tensor.zero_();
  ckpt.restore(state);
  for (const auto& [name, tensor] : tensors) {
    CAPTURE(name);
    REQUIRE(same_bits(tensor.cpu(), expected[name]));
  }
}

TEST_CASE("boxes of a tensor on a device are stored where they belong") {
  const auto whole = torch::arange(48.0).view({4, 12});
  const auto local = torch::cat({whole.narrow(1, 8, 4), whole.narrow(1, 0, 8)}, 1);
  const auto placement = sk::boxes({4, 12}, {{{0, 8}, {4, 4}, {0, 0}}, {{0, 0}, {4, 8}, {0, 4}}});
  const Tensors saved = on_accelerator({{"w", local}});
  const TempRun run;
  save_once(run, state_of(saved, placement));
  const Tensors plain{{"w", torch::zeros_like(whole)}};
  read_into(run, state_of(plain));
  REQUIRE(same_bits(plain.at("w"), whole));
  saved.at("w").zero_();
  read_into(run, state_of(saved, placement));
  REQUIRE(same_bits(saved.at("w").cpu(), local));
}

TEST_CASE("neither an overlapped save nor its fence waits for the device") {
  const Tensors tensors = many_tensors();
  const sk::State state = state_of(tensors, sk::split(0));
  const TempRun run;
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, {.background = {.overlap = true}, .log = quiet});
  ckpt.save_async(state, 1).wait();
  for (int i = 0; i < 5; ++i) keep_busy();
  ckpt.save_async(state, 2);
  ckpt.fence();
  REQUIRE(is_busy());
  REQUIRE(ckpt.wait() == 2);
}

TEST_CASE("a write before the fence never reaches a version") {
  const Tensors tensors = on_accelerator({{"w", torch::zeros({1 << 22})}});
  const TempRun run;
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, {.background = {.overlap = true}, .log = quiet});
  keep_busy();
  ckpt.save_async(state_of(tensors, sk::split(0)), 1);
  tensors.at("w").data().narrow(0, (1 << 22) - 1, 1).fill_(1);
  try {
    ckpt.wait();
  } catch (const sk::Error& error) {
    REQUIRE(error.cause() == "it changed between the save and its fence");
    return;
  }
  ckpt.restore(state_of(tensors, sk::split(0)));
  REQUIRE_FALSE(tensors.at("w").cpu().any().item<bool>());
}

TEST_CASE("a pinned tensor is saved after the copy into it") {
  Tensors tensors = on_accelerator({{"w", torch::ones(999)}});
  {
    const c10::DeviceGuard guard(accelerator());
    tensors["offloaded"] = torch::zeros(999).pin_memory();
  }
  const TempRun run;
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, {.log = quiet});
  keep_busy();
  tensors["offloaded"].copy_(tensors["w"], /*non_blocking=*/true);
  ckpt.save_async(state_of(tensors, sk::split(0)), 1).wait();
  tensors["offloaded"].zero_();
  ckpt.restore(state_of(tensors, sk::split(0)));
  REQUIRE(same_bits(tensors["offloaded"], torch::ones(999)));
}

TEST_CASE("replicas are compared on their devices, and with those on a host") {
  if (size_of() == 1) return;
  const auto values = torch::arange(1 << 16).to(torch::kDouble).view({256, 256});
  const auto with = [&](const torch::Tensor& second) {
    return Tensors{{"w", rank_in() == 0 ? values.to(accelerator()) : second}};
  };
  for (const auto& equal : {values, values.t().contiguous().to(accelerator()).t()}) {
    const TempRun run;
    save_once(run, state_of(with(equal)));
  }
  for (const auto& other : {values.flip(0), values.neg()}) {
    const TempRun run;
    require_shared_error(sk::ErrorKind::misuse, {"different bytes"},
                         [&] { save_once(run, state_of(with(other.to(accelerator())))); });
  }
}

TEST_CASE("the random stream of the state's device is restored") {
  const auto draw = [] { return torch::empty({64}, accelerator()).uniform_().cpu(); };
  const Tensors tensors = on_accelerator({{"w", torch::zeros(3)}});
  sk::State state;
  state.add("rng", sk::rng());
  state.add("model", tensors);
  (void)draw();
  const TempRun run;
  save_once(run, state);
  const auto expected = draw();
  read_into(run, state);
  REQUIRE(same_bits(draw(), expected));
}

TEST_CASE("a save waits a few times, with registered memory and without") {
  if (simulator() == nullptr) SKIP("only the simulator counts waits");
  const bool refused = GENERATE(false, true);
  SIMULATED(sim_refuse_registration)(refused);
  const auto count = SIMULATED(sim_count);
  const Tensors tensors = many_tensors();
  const TempRun run;
  {
    sk::Checkpointer ckpt(MPI_COMM_WORLD, run, {.log = quiet});
    const auto before = count(simgpu::host_waits);
    keep_busy();
    ckpt.save_async(state_of(tensors), 1).wait();
    REQUIRE(count(simgpu::host_waits) - before <= 2);
    REQUIRE((count(simgpu::registered_bytes) == 0) == refused);
  }
  SIMULATED(sim_refuse_registration)(false);
  REQUIRE(count(simgpu::registered_bytes) == 0);
  REQUIRE(count(simgpu::violations) == 0);
  tensors.at("7").zero_();
  read_into(run, state_of(tensors));
  REQUIRE(same_bits(tensors.at("7").cpu(), torch::full({1 << 14}, 7)));
}

// The cases run in the order in which they are declared.
TEST_CASE("none of that has changed the device, or made a context on another") {
  REQUIRE(at::accelerator::getDeviceIndex() == 0);
  const auto& hooks = at::globalContext().getAcceleratorHooksInterface(accelerator().type());
  for (torch::DeviceIndex index = 0; index < accelerator().index(); ++index)
    REQUIRE_FALSE(hooks.hasPrimaryContext(index));
}

}  // namespace
}  // namespace test
