// Data-parallel training over MPI. Every rank computes with the whole model, updates the part that
// it owns, and gathers the others' parts.
#pragma once

#include <mpi.h>
#include <torch/optim/optimizer.h>

#include <limits>
#include <memory>
#include <vector>

#include "model.hpp"

namespace train {

class DataParallel {
 public:
  DataParallel(MPI_Comm comm, const ModelSize& size, Shard shard)
      : comm_(comm), shard_(shard), whole_(std::make_shared<Transformer>(size)), owned_(whole_) {
    MPI_Comm_rank(comm, &rank_);
    MPI_Comm_size(comm, &ranks_);
    flatten();
    if (shard == Shard::rows) {
      owned_ = std::make_shared<Transformer>(size);
      const auto slabs = owned_->parameters();
      const auto parameters = whole_->parameters();
      for (std::size_t i = 0; i < slabs.size(); ++i) {
        slabs[i].set_data(my_rows(parameters[i].detach()));
        slabs[i].mutable_grad() = my_rows(parameters[i].grad());
        by_rows_.push_back(parameters[i].detach());
      }
    } else if (shard == Shard::flat) {
      flat_shard_ = my_rows(weights_).detach().requires_grad_();
      flat_shard_.mutable_grad() = my_rows(gradients_);
    }
  }

  /// The model as this rank owns it: with `rows`, a slab of each parameter.
  [[nodiscard]] Transformer& model() const { return *owned_; }
  /// With `flat`, this rank's part of all the parameters laid end to end, and where it starts.
  [[nodiscard]] const torch::Tensor& flat_shard() const { return flat_shard_; }
  [[nodiscard]] std::int64_t flat_begin() const { return cut(weights_.numel(), rank_); }
  [[nodiscard]] std::vector<torch::Tensor> trained() const {
    return shard_ == Shard::flat ? std::vector{flat_shard_} : owned_->parameters();
  }

  /// Sets the gradients from this rank's `sequences` and all the others'. Returns the mean loss
  /// over the `bytes` that all ranks predict.
  double backward(const torch::Tensor& sequences, std::int64_t bytes) {
    for (const torch::Tensor& parameter : by_rows_) gather(parameter);
    gradients_.zero_();
    double loss = 0;
    if (sequences.size(0) > 0) {
      const auto mine = whole_->loss(sequences) / static_cast<double>(bytes);
      mine.backward();
      loss = mine.item<double>();
    }
    MPI_Allreduce(MPI_IN_PLACE, gradients_.data_ptr(), static_cast<int>(gradients_.numel()),
                  MPI_FLOAT, MPI_SUM, comm_);
    MPI_Allreduce(MPI_IN_PLACE, &loss, 1, MPI_DOUBLE, MPI_SUM, comm_);
    return loss;
  }

  void update(torch::optim::Optimizer& optimizer) {
    optimizer.step();
    if (shard_ == Shard::flat) gather(weights_);
  }

 private:
  [[nodiscard]] std::int64_t cut(std::int64_t size, int rank) const { return size * rank / ranks_; }

  [[nodiscard]] torch::Tensor my_rows(const torch::Tensor& tensor) const {
    return tensor.slice(0, cut(tensor.size(0), rank_), cut(tensor.size(0), rank_ + 1));
  }

  /// Makes the parameters views of one buffer, and their gradients views of another.
  void flatten() {
    std::vector<torch::Tensor> parts;
    for (const auto& parameter : whole_->parameters())
      parts.push_back(parameter.detach().flatten());
    weights_ = torch::cat(parts);
    TORCH_CHECK(weights_.numel() <= std::numeric_limits<int>::max(), "the model is too large");
    gradients_ = torch::zeros_like(weights_);
    std::int64_t start = 0;
    for (const auto& parameter : whole_->parameters()) {
      parameter.set_data(weights_.narrow(0, start, parameter.numel()).view_as(parameter));
      parameter.mutable_grad() = gradients_.narrow(0, start, parameter.numel()).view_as(parameter);
      start += parameter.numel();
    }
  }

  void gather(const torch::Tensor& tensor) const {
    const auto row = tensor.numel() / tensor.size(0);
    std::vector<int> starts;
    std::vector<int> counts;
    for (int rank = 0; rank < ranks_; ++rank) {
      starts.push_back(static_cast<int>(cut(tensor.size(0), rank) * row));
      counts.push_back(static_cast<int>(cut(tensor.size(0), rank + 1) * row) - starts.back());
    }
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_FLOAT, tensor.data_ptr(), counts.data(), starts.data(),
                   MPI_FLOAT, comm_);
  }

  MPI_Comm comm_;
  int rank_ = 0;
  int ranks_ = 1;
  Shard shard_;
  std::shared_ptr<Transformer> whole_;
  std::shared_ptr<Transformer> owned_;
  torch::Tensor weights_;
  torch::Tensor gradients_;
  torch::Tensor flat_shard_;
  std::vector<torch::Tensor> by_rows_;
};

}  // namespace train
