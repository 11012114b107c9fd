#include "state/dealt.hpp"

#include "base/json.hpp"
#include "catalog/document.hpp"
#include "catalog/manifest.hpp"

namespace shardkeep {

void note_dealt_rows(std::span<const TensorLayout> layouts, std::vector<DeclaredValue>& values) {
  for (const TensorLayout& layout : layouts) {
    if (layout.dealt_rows.empty()) continue;
    const TensorKey& key = layout.facts.key;
    const Json rows = layout.dealt_rows;
    values.push_back({{key.component, dealt_prefix + key.name}, rows, text_bytes(rows)});
  }
}

std::int64_t rows_dealt_to(int rank, int ranks, const VersionInfo& stored,
                           const TensorInfo& tensor) {
  const auto rows = tensor.shape[0];
  const Json* had = value_in(stored, tensor.key.component, dealt_prefix + tensor.key.name);
  if (had != nullptr && had->is_array() && std::ssize(*had) == ranks)
    return integer_in((*had)[rank], 0, rows);
  return even_start(rows, ranks, rank + 1) - even_start(rows, ranks, rank);
}

}  // namespace shardkeep
