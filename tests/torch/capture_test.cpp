#include "torch/support.hpp"

namespace test {
namespace {

TEST_CASE("lazily conjugated tensors come back") {
  const Tensors tensors{{"conjugate", torch::randn({1500, 1501}, torch::kComplexFloat).conj().t()}};
  const auto expected = tensors.at("conjugate").resolve_conj();
  const TempRun run;
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, {.log = {sk::LogLevel::warning}});
  const sk::State state = state_of(tensors, sk::split(0));
  ckpt.save_async(state, 1);
  tensors.at("conjugate").zero_();
  ckpt.restore(state);
  REQUIRE(same_bits(tensors.at("conjugate").resolve_conj(), expected));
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
