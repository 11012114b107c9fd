#pragma once

#include <torch/torch.h>

// LibTorch's logging header has a CHECK of its own.
#undef CHECK

#include <shardkeep/torch.hpp>

#include "support/job.hpp"

namespace test {

using Tensors = std::map<std::string, torch::Tensor>;

inline bool same_bits(const torch::Tensor& one, const torch::Tensor& other) {
  const auto bytes = [](const torch::Tensor& tensor) {
    return tensor.detach().resolve_conj().resolve_neg().contiguous().view(-1).view(torch::kByte);
  };
  return one.sizes() == other.sizes() && one.dtype() == other.dtype() &&
         bytes(one).equal(bytes(other));
}

inline torch::Tensor my_slab(const torch::Tensor& tensor, int axis,
                             MPI_Comm comm = MPI_COMM_WORLD) {
  return tensor.tensor_split(size_of(comm), axis)[rank_in(comm)];
}

inline sk::State state_of(const Tensors& tensors, sk::Placement placement = {}) {
  sk::State state;
  state.add("model", tensors, {{"*", std::move(placement)}});
  return state;
}

/// Has a buffer, dropout, and a head that is tied to its embedding.
struct Net : torch::nn::Module {
  explicit Net(std::uint64_t seed, bool tied = true) {
    torch::manual_seed(seed);
    embed = register_module("embed", torch::nn::Embedding(11, 6));
    hidden = register_module("hidden", torch::nn::Linear(6, 6));
    norm = register_module("norm", torch::nn::BatchNorm1d(6));
    head = register_parameter("head", tied ? embed->weight : torch::randn({11, 6}));
  }

  torch::Tensor loss(double dropout = 0) {
    const auto tokens = torch::arange(11);
    const auto x = torch::dropout(norm(hidden(embed(tokens))), dropout, true);
    return torch::cross_entropy_loss(x.matmul(head.t()), tokens.roll(1));
  }

  [[nodiscard]] bool equals(const Net& other) const {
    return std::ranges::equal(parameters(), other.parameters(), same_bits) &&
           std::ranges::equal(buffers(), other.buffers(), same_bits);
  }

  torch::nn::Embedding embed{nullptr};
  torch::nn::Linear hidden{nullptr};
  torch::nn::BatchNorm1d norm{nullptr};
  torch::Tensor head;
};

inline void train(Net& net, torch::optim::Optimizer& optimizer, int steps) {
  for (int step = 0; step < steps; ++step) {
    optimizer.step([&] {
      optimizer.zero_grad();
      auto loss = net.loss();
      loss.backward();
      return loss;
    });
  }
}

}  // namespace test
