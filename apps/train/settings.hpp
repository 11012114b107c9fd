#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>
#include <string>

#include <shardkeep/options.hpp>

namespace train {

enum class Shard { none, rows, flat };

struct ModelSize {
  std::int64_t layers = 2;
  std::int64_t width = 64;
  std::int64_t heads = 4;
  std::int64_t context = 64;
  double dropout = 0;
};

struct Settings {
  std::string dir;
  std::int64_t steps = 20;
  shardkeep::Every every{.steps = 10};
  shardkeep::Keep keep;
  shardkeep::Stop stop{.on_signal = true};
  shardkeep::WarmStart init_from;
  shardkeep::Transfer transfer;
  shardkeep::SaveTo save_to;
  shardkeep::LoadFrom load_from;
  double lease_seconds = shardkeep::Options().lease_seconds;
  shardkeep::Local local;
  bool plots = true;
  shardkeep::Background background;
  shardkeep::Incremental incremental;
  std::string text;
  Shard shard = Shard::none;
  std::uint64_t seed = 0;
  ModelSize size;
  std::int64_t batch = 12;
  double learning_rate = 3e-3;
  std::int64_t log_every = 1;
  int threads = 1;
};

void add_flags(CLI::App& app, Settings& settings);

}  // namespace train
