#include <ATen/DeviceAccelerator.h>

#include "torch/support.hpp"

namespace test {
namespace {

/// Saves tensors in the background, changes them at once, and restores them in place.
void round_trip(const Tensors& tensors) {
  Tensors expected;
  for (const auto& [name, tensor] : tensors) expected[name] = tensor.add(1).cpu();
  const TempRun run;
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, {.log = {sk::LogLevel::warning}});
  const sk::State state = state_of(tensors, sk::split(0));
  for (const auto& [name, tensor] : tensors) tensor.add_(1);  // On a device this is still queued.
  ckpt.save_async(state, 1);
  for (const auto& [name, tensor] : tensors) tensor.zero_();
  ckpt.restore(state);
  for (const auto& [name, tensor] : tensors) {
    CAPTURE(name);
    REQUIRE(same_bits(tensor.cpu(), expected[name]));
  }
}

TEST_CASE("tensors that pass through bounce buffers come back, over several chunks") {
  round_trip({{"conjugate", torch::randn({1500, 1501}, torch::kComplexFloat).conj().t()}});
}

TEST_CASE("tensors on a GPU are saved in stream order and restored in place", "[.gpu]") {
  const auto type = at::getAccelerator();
  if (!type || at::accelerator::deviceCount() == 0) SKIP("there is no GPU");
  const auto options = torch::TensorOptions(torch::Device(*type, 0));
  round_trip({{"large", torch::randn({3000, 2001}, options)},
              {"transposed", torch::randn({300, 201}, options.dtype(torch::kBFloat16)).t()}});
}

TEST_CASE("copied tensors that share memory are known by it") {
  const auto stored = torch::ones(3, torch::kComplexFloat);
  const TempRun run;
  const Tensors apart{{"a", stored}, {"b", stored * 2}};
  save_once(run, state_of(apart));
  const Tensors tied{{"a", stored.conj()}, {"b", stored.detach().conj()}};
  require_shared_error(sk::ErrorKind::mismatch, {"shares its memory"},
                       [&] { read_into(run, state_of(tied)); });
}

TEST_CASE("a storage cannot be resized between an overlapped save and its fence") {
  const Tensors tensors{{"weight", torch::zeros(5)}};
  const at::Storage storage = tensors.at("weight").storage();
  const TempRun run;
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run,
                        {.background = {.overlap = true}, .log = {sk::LogLevel::off}});
  ckpt.save_async(state_of(tensors), 1);
  REQUIRE_FALSE(storage.resizable());
  ckpt.fence();
  REQUIRE(storage.resizable());
  REQUIRE(ckpt.wait() == 1);
}

TEST_CASE("overlapped capture notices a tensor's version counter") {
  const Tensors tensors{{"weight", torch::zeros(5)}};
  const TempRun run;
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run,
                        {.background = {.overlap = true}, .log = {sk::LogLevel::off}});
  ckpt.save_async(state_of(tensors), 1);
  tensors.at("weight").mul_(1);
  ckpt.fence();
  require_shared_error(sk::ErrorKind::misuse, {"model/weight", "changed"}, [&] { ckpt.wait(); });
}

}  // namespace
}  // namespace test
