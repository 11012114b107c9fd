#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <shardkeep/partitions.hpp>

namespace embed {

struct EdgeFile {
  std::string path;
  std::optional<char> separator;     ///< A space stands for any run of blanks.
  std::optional<bool> has_header;    ///< This and the separator are empty if the file is to tell.
  std::vector<std::string> columns;  ///< Head, relation if any, and tail: names, or numbers from 1.
};

struct Settings {
  std::string dir;
  std::int64_t epochs = 10;
  EdgeFile edges;
  bool keep_order = false;
  std::string init_from;
  std::string export_to;
  std::string pbg_edges;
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
