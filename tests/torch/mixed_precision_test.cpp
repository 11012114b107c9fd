#include "torch/support.hpp"

namespace test {
namespace {

/// One rank of a tensor x pipeline x data parallel job, with bf16 weights, and fp32 masters in a
/// flat buffer that is split over the data-parallel ranks.
struct MeshRank : torch::nn::Module {
  static constexpr int layer_count = 6;

  MeshRank(MPI_Comm comm, int tensor_ranks, int stages, int data_ranks, int seed) {
    const int rank = rank_in(comm);
    const int stage = rank / tensor_ranks % stages;
    MPI_Comm_split(comm, rank / tensor_ranks, 0, &tensor_comm);
    torch::manual_seed(seed);
    std::vector<sk::NameRule> names;
    std::vector<torch::Tensor> values;
    for (int layer = 0; layer < layer_count; ++layer) {
      const Tensors whole{{"up", torch::randn({9, 5})},
                          {"down", torch::randn({5, 9})},
                          {"norm", torch::randn({5})}};
      if (layer * stages / layer_count != stage) continue;
      const std::string local = "block" + std::to_string(names.size());
      names.push_back({local + ".*", "layers." + std::to_string(layer) + ".*"});
      const auto block = register_module(local, std::make_shared<torch::nn::Module>());
      for (const auto& [name, tensor] : whole) {
        const auto mine =
            name == "norm" ? tensor : my_slab(tensor, name == "up" ? 0 : 1, tensor_comm);
        block->register_parameter(name, mine.to(torch::kBFloat16).contiguous());
        values.push_back(torch::constant_pad_nd(mine.flatten(), {0, (4 - mine.numel() % 4) % 4}));
      }
    }
    const auto buffer = torch::cat(values);
    const auto each = buffer.numel() / data_ranks + 3;  // The last rank's reaches into padding.
    const auto begin = rank / tensor_ranks / stages * each;
    shard = torch::constant_pad_nd(buffer, {0, each * data_ranks})
                .narrow(0, begin, each)
                .clone()
                .requires_grad_();
    masters = sk::flat_buffer(*this, shard, begin, {.align_elements = 4});
    optimizer.emplace(std::vector{shard}, torch::optim::AdamOptions(0.01));

    state.add("model", *this,
              {{"*.up", sk::split(0, tensor_comm)}, {"*.down", sk::split(1, tensor_comm)}},
              sk::Names(names));
    state.add("master", masters);
    state.add("optimizer", *optimizer, masters);
  }
  MeshRank(const MeshRank&) = delete;
  MeshRank& operator=(const MeshRank&) = delete;
  ~MeshRank() override { MPI_Comm_free(&tensor_comm); }

  void train_steps(int steps) {
    for (int step = 0; step < steps; ++step) {
      shard.mutable_grad() = shard.detach() * 0.5 + 1;
      optimizer->step();
    }
  }

  MPI_Comm tensor_comm = MPI_COMM_NULL;
  torch::Tensor shard;
  sk::Weights masters;
  std::optional<torch::optim::Adam> optimizer;
  sk::State state;
};

TEST_CASE("a 2x2x2 job with bf16 weights and a ZeRO buffer restores as 1x3x1", "[.eight]") {
  const TempRun saved;
  MeshRank wide(MPI_COMM_WORLD, 2, 2, 2, 1);
  wide.train_steps(3);
  save_once(saved, wide.state);
  const auto info = sk::Run(saved).info();
  REQUIRE(info.tensors.size() == 6 * 3 * 4);
  REQUIRE(info.find({"model", "layers.5.up"})->dtype == sk::DType::bfloat16);
  REQUIRE(info.find({"optimizer", "exp_avg/layers.5.down"})->shape == sk::Shape{5, 9});

  const TempRun again;
  on_ranks(3, [&](MPI_Comm comm) {
    MeshRank narrow(comm, 1, 3, 1, 2);
    read_into(saved, narrow.state, {}, comm);
    save_once(again, narrow.state, 1, comm);

    MeshRank reference(comm, 1, 3, 1, 1);
    reference.train_steps(3);
    REQUIRE(std::ranges::equal(narrow.parameters(), reference.parameters(), same_bits));
    for (const auto& span : narrow.masters.spans) {
      const auto part = [&](const MeshRank& job) {
        return job.shard.narrow(0, span.in_tensor, span.elements);
      };
      REQUIRE(torch::allclose(part(narrow), part(reference), 1e-6, 0));
    }
  });
  REQUIRE(sk::Run(again).diff("", {saved}).empty());
}

TEST_CASE("masters restore exactly, and a warm start of the model sets them from it") {
  struct Mixed {
    explicit Mixed(int seed) : net(seed, false) {
      for (const auto& parameter : net.parameters()) {
        tensors.push_back(parameter.detach().clone());
        parameter.set_data(parameter.to(torch::kBFloat16));
      }
      masters = sk::master_weights(net, tensors);
      flat = sk::flat_buffer(net, shard, 0);
      state.add("model", net);
      state.add("master", masters);
      state.add("flat", flat);
    }
    Net net;
    std::vector<torch::Tensor> tensors;
    torch::Tensor shard = torch::zeros(200);
    sk::Weights masters;
    sk::Weights flat;
    sk::State state;
  };
  const Mixed saved(1);
  const TempRun base;
  save_once(base, saved.state);
  const Mixed loaded(2);
  read_into(base, loaded.state);
  REQUIRE(std::ranges::equal(loaded.tensors, saved.tensors, same_bits));

  const TempRun run;
  sk::Checkpointer(MPI_COMM_WORLD, run, small_options())
      .restore(loaded.state, {.init_from = {base}});
  const auto rounded = saved.net.head.to(torch::kFloat);
  REQUIRE_FALSE(same_bits(saved.tensors[0], rounded));
  REQUIRE(same_bits(loaded.tensors[0], rounded));
  REQUIRE(same_bits(loaded.shard.narrow(0, 0, 66), rounded.flatten()));
}

TEST_CASE("a dtype is cast only on request, and as LibTorch casts it") {
  torch::manual_seed(1);
  const auto numbers = torch::cat({torch::randn(3000) * torch::logspace(-45, 38, 3000),
                                   torch::arange(2000, 2100) + 0.0,
                                   torch::tensor({0.0, -0.0, 65519.0, 65520.0, double{INFINITY}})});
  const std::vector types{torch::kHalf, torch::kBFloat16, torch::kFloat, torch::kDouble};
  for (const auto from : types) {
    const TempRun run;
    save_once(run, state_of({{"x", numbers.to(from)}}));
    for (const auto to : types) {
      CAPTURE(from, to);
      const Tensors loaded{{"x", torch::zeros_like(my_slab(numbers, 0), to)}};
      const auto state = state_of(loaded, sk::split(0));
      if (from != to)
        require_shared_error(sk::ErrorKind::mismatch, {"cast"}, [&] { read_into(run, state); });
      read_into(run, state, {.cast = true});
      REQUIRE(same_bits(loaded.at("x"), my_slab(numbers.to(from).to(to), 0)));
    }
  }
}

}  // namespace
}  // namespace test
