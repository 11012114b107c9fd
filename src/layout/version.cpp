#include <algorithm>

#include <shardkeep/version.hpp>

#include "layout/region.hpp"

namespace shardkeep {

std::string TensorKey::text() const {
  return component + "/" + name + (holder.empty() ? "" : "[" + holder + "]");
}

std::int64_t TensorInfo::bytes() const { return volume(shape) * element_bytes(dtype); }

const TensorInfo* VersionInfo::find(const TensorKey& key) const {
  const auto found = std::ranges::lower_bound(tensors, key, {}, &TensorInfo::key);
  return found != tensors.end() && found->key == key ? &*found : nullptr;
}

}  // namespace shardkeep
