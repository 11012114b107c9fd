#include "torch/support.hpp"

namespace test {
namespace {

TEST_CASE("every dense dtype comes back bit for bit") {
  torch::manual_seed(1);
  Tensors saved;
  Tensors loaded;
  std::map<std::string, std::pair<torch::Tensor, torch::Tensor>> bytes;
  for (int number = 0; number < static_cast<int>(at::ScalarType::Undefined); ++number) {
    const auto type = static_cast<at::ScalarType>(number);
    if (c10::isQIntType(type)) continue;
    const auto size = static_cast<std::int64_t>(c10::elementSize(type));
    const auto random =
        torch::randint(type == torch::kBool ? 2 : 256, {13, 12, size}, torch::kByte);
    const auto typed = [&](const torch::Tensor& raw) {
      return torch::from_blob(
          raw.data_ptr(), {raw.size(0), raw.size(1)}, {raw.stride(0) / size, 1}, [raw](void*) {},
          type);
    };
    const std::string name = c10::toString(type);
    bytes[name] = {my_slab(random, 1), torch::zeros_like(my_slab(random, 1).contiguous())};
    saved[name] = typed(my_slab(random, 0));
    loaded[name] = typed(bytes[name].second);
  }
  REQUIRE(saved.size() == static_cast<std::size_t>(sk::DType::int7) + 1);
  const TempRun run;
  save_once(run, state_of(saved, sk::split(0)));
  read_into(run, state_of(loaded, sk::split(1)));
  for (const auto& [name, pair] : bytes) {
    CAPTURE(name);
    REQUIRE(pair.first.equal(pair.second));
  }
  std::set<sk::DType> stored;
  for (const auto& tensor : sk::Run(run).info().tensors) stored.insert(tensor.dtype);
  REQUIRE(stored.size() == saved.size());
}

TEST_CASE("views are saved as what they show, and restored in place") {
  const auto views = [](int seed) {
    torch::manual_seed(seed);
    const auto complex = [] { return torch::randn({9, 20}, torch::kComplexFloat); };
    return Tensors{{"transposed", torch::randn({30, 20}).t()},
                   {"stepped", torch::randn({20, 9, 8}).slice(1, 1, 8, 2)},
                   {"conjugate", complex().conj().t()},
                   {"negative", torch::imag(complex().conj())},
                   {"scalar", torch::randn({5})[3]},
                   {"empty", torch::randn({0, 3})}};
  };
  const Tensors saved = views(1);
  const TempRun run;
  save_once(run, state_of(saved));

  Tensors plain;
  for (const auto& [name, view] : saved) plain[name] = torch::zeros(view.sizes(), view.dtype());
  const Tensors others = views(2);
  read_into(run, state_of(plain));
  read_into(run, state_of(others));
  for (const auto& [name, view] : saved) {
    CAPTURE(name);
    REQUIRE(same_bits(plain[name], view));
    REQUIRE(same_bits(others.at(name), view));
  }
}

TEST_CASE("sparse and quantised tensors are refused by name") {
  const TempRun run;
  require_shared_error(sk::ErrorKind::misuse, {"model/graph", "sparse"},
                       [&] { save_once(run, state_of({{"graph", torch::eye(3).to_sparse()}})); });
  require_shared_error(sk::ErrorKind::misuse, {"model/small", "quantised"}, [&] {
    save_once(
        run,
        state_of({{"small", torch::quantize_per_tensor(torch::ones(3), 0.1, 0, torch::kQInt8)}}));
  });
}

TEST_CASE("a module's parameters and buffers come back, and tied weights are stored once") {
  const auto state_of_net = [](Net& net) {
    sk::State state;
    state.add("model", net);
    return state;
  };
  Net saved(1);
  saved.loss();
  const TempRun run;
  save_once(run, state_of_net(saved));
  const auto info = sk::Run(run).info();
  REQUIRE(info.find({"model", "head"})->offset_bytes ==
          info.find({"model", "embed.weight"})->offset_bytes);
  for (const bool tied : {true, false}) {
    Net loaded(2, tied);
    read_into(run, state_of_net(loaded));
    REQUIRE(loaded.equals(saved));
  }

  const TempRun untied_run;
  Net untied(3, false);
  save_once(untied_run, state_of_net(untied));
  require_shared_error(sk::ErrorKind::mismatch, {"shares its memory"},
                       [&] { read_into(untied_run, state_of_net(saved)); });
}

}  // namespace
}  // namespace test
