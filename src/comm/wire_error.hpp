#pragma once

#include <string>
#include <tuple>

#include <shardkeep/error.hpp>

namespace shardkeep {

/// An `Error` on its way to other ranks, which know its phase and its rank.
struct WireError {
  ErrorKind kind = ErrorKind::io;
  std::string cause;
  std::string path;
  std::string tensor;

  static auto fields(auto& self) { return std::tie(self.kind, self.cause, self.path, self.tensor); }
};

}  // namespace shardkeep
