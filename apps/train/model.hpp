// A small GPT over bytes.
#pragma once

#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include "settings.hpp"

namespace train {

namespace nn = torch::nn;

class Block : public nn::Module {
 public:
  explicit Block(const ModelSize& size)
      : heads_(size.heads),
        dropout_(size.dropout),
        norm1_(register_module("norm1", nn::LayerNorm(nn::LayerNormOptions({size.width})))),
        qkv_(register_module("qkv", nn::Linear(size.width, 3 * size.width))),
        out_(register_module("out", nn::Linear(size.width, size.width))),
        norm2_(register_module("norm2", nn::LayerNorm(nn::LayerNormOptions({size.width})))),
        up_(register_module("up", nn::Linear(size.width, 4 * size.width))),
        down_(register_module("down", nn::Linear(4 * size.width, size.width))) {}

  torch::Tensor forward(torch::Tensor x) {
    const auto qkv = qkv_(norm1_(x)).unflatten(2, {3, heads_, -1}).permute({2, 0, 3, 1, 4});
    const auto heard = at::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {}, 0, true);
    x = x + out_(heard.transpose(1, 2).flatten(2));
    return x + torch::dropout(down_(torch::gelu(up_(norm2_(x)))), dropout_, is_training());
  }

 private:
  std::int64_t heads_;
  double dropout_;
  nn::LayerNorm norm1_;
  nn::Linear qkv_;
  nn::Linear out_;
  nn::LayerNorm norm2_;
  nn::Linear up_;
  nn::Linear down_;
};

class Transformer : public nn::Module {
 public:
  explicit Transformer(const ModelSize& size)
      : embed_(register_module("embed", nn::Embedding(256, size.width))),
        position_(register_module("position", nn::Embedding(size.context, size.width))),
        layers_(register_module("layers", nn::ModuleList())),
        norm_(register_module("norm", nn::LayerNorm(nn::LayerNormOptions({size.width})))),
        head_(register_module("head", nn::Linear(size.width, 256))) {
    for (std::int64_t i = 0; i < size.layers; ++i)
      layers_->push_back(std::make_shared<Block>(size));
    const torch::NoGradGuard no_grad;
    embed_->weight.mul_(0.1);
    position_->weight.mul_(0.1);
  }

  /// The summed loss of predicting each byte of the sequences from those before it.
  torch::Tensor loss(const torch::Tensor& sequences) {
    auto x = embed_(sequences.slice(1, 0, -1)) + position_->weight;
    for (const auto& layer : *layers_) x = layer->as<Block>()->forward(x);
    return at::cross_entropy_loss(head_(norm_(x)).flatten(0, 1), sequences.slice(1, 1).flatten(),
                                  {}, at::Reduction::Sum);
  }

 private:
  nn::Embedding embed_;
  nn::Embedding position_;
  nn::ModuleList layers_;
  nn::LayerNorm norm_;
  nn::Linear head_;
};

}  // namespace train
