#pragma once

#include <functional>
#include <vector>

#include <shardkeep/state.hpp>
#include <shardkeep/version.hpp>

namespace shardkeep {

/// Another program's checkpoint, as the parts of a version. Its tensors are read when they are
/// saved.
struct Incoming {
  struct Tensor {
    TensorKey key;
    DType dtype = DType::uint8;
    Shape shape;
    std::function<void(std::int64_t offset_bytes, std::span<std::byte> out)> read;
    std::string own_name{};
  };

  std::vector<Tensor> tensors{};
  std::map<std::string, Json> hints{};  ///< Only where there is one component.
  std::int64_t step = 0;
  Json config{};
  Provenance provenance{};
  Json attributes = Json::object();
  std::vector<Json> stats{};
};

}  // namespace shardkeep
