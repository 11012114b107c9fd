#pragma once

#include <CLI/CLI.hpp>

#include <shardkeep/options.hpp>

namespace common {

inline void add_writer_flag(CLI::App& app, shardkeep::Writer& writer) {
  app.add_option_function<std::string>(
         "--writer",
         [&writer](const std::string& name) {
           writer = name == "direct" ? shardkeep::Writer::direct : shardkeep::Writer::collective;
         },
         "Write through parallel HDF5, or with each rank's own calls")
      ->default_str(writer == shardkeep::Writer::direct ? "direct" : "collective")
      ->check(CLI::IsMember({"collective", "direct"}));
}

}  // namespace common
