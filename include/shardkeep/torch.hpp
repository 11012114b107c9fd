// shardkeep with LibTorch. It lets `State::add` take modules, optimizers and tensors.
#pragma once

#include <shardkeep/shardkeep.hpp>
#include <shardkeep/torch/module.hpp>
#include <shardkeep/torch/optimizer.hpp>
#include <shardkeep/torch/tensor.hpp>
#include <shardkeep/torch/weights.hpp>
