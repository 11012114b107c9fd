#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>
#include <string>

#include <shardkeep/partitions.hpp>

namespace embed {

struct Settings {
  std::string dir;
  std::int64_t epochs = 10;
  std::string edges;
  bool has_header = false;
  bool keep_order = false;
  std::string init_from;
  std::string export_to;
  std::int64_t dim = 32;
  int partitions = 8;
  int negatives = 20;
  float learning_rate = 0.2F;
  std::int64_t held_out = 1000;
  std::uint64_t seed = 0;
  shardkeep::Every every{.snapshot_epochs = 5};
  shardkeep::Keep keep{.last = 2};
  shardkeep::StoreOptions store;
};

void add_flags(CLI::App& app, Settings& settings);

}  // namespace embed
