/// @file
/// shardkeep with LibTorch. It lets `State::add` take modules, optimizers, schedulers and more.
#pragma once

#include <shardkeep/shardkeep.hpp>
#include <shardkeep/torch/loader.hpp>
#include <shardkeep/torch/loss_scaler.hpp>
#include <shardkeep/torch/module.hpp>
#include <shardkeep/torch/optimizer.hpp>
#include <shardkeep/torch/random.hpp>
#include <shardkeep/torch/scheduler.hpp>
#include <shardkeep/torch/tensor.hpp>
#include <shardkeep/torch/weights.hpp>
