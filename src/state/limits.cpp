#include "state/limits.hpp"

#include "base/json.hpp"
#include "catalog/manifest.hpp"

namespace shardkeep {
namespace {

std::int64_t key_bytes(const TensorKey& key) {
  return std::ssize(key.component) + std::ssize(key.name) + std::ssize(key.holder);
}

}  // namespace

// The key is there twice, since the file and the dataset are named after it.
std::int64_t tensor_entry_bytes(const TensorKey& key) { return 320 + 2 * key_bytes(key); }

std::int64_t value_entry_bytes(const DeclaredValue& value) {
  return 16 + key_bytes(value.key) + value.text_bytes;
}

void require_within_limits(std::int64_t bytes, std::int64_t tensors) {
  if (tensors > max_tensors)
    fail(ErrorKind::misuse, "the count of tensors is above the limit of {}", max_tensors);
  if (bytes <= max_manifest_bytes) return;
  fail(ErrorKind::misuse,
       "values and names need {} bytes or more as JSON, above the limit of {}; store large values "
       "as tensors",
       bytes, max_manifest_bytes);
}

void require_within_limits(Comm& comm, std::span<const TensorLayout> layouts,
                           std::span<const DeclaredValue> values, const VersionInfo& notes) {
  using Sizes = std::map<TensorKey, std::int64_t>;
  std::int64_t bytes = 0;
  for (const TensorLayout& layout : layouts) bytes += tensor_entry_bytes(layout.facts.key);
  const auto share_bytes = (max_manifest_bytes - bytes) / comm.size();
  std::int64_t note_bytes = 0;
  if (comm.is_root()) {
    for (const Json* note : {&notes.config, &notes.metrics, &notes.extra, &notes.attributes})
      note_bytes += text_bytes(*note);
  }
  std::int64_t own_bytes = note_bytes;
  for (const DeclaredValue& value : values) own_bytes += value_entry_bytes(value);
  // HDF5 has 16 bits for the length of an attribute's name.
  constexpr std::size_t max_attribute_name_bytes = 65'000;
  std::size_t longest = 0;
  for (const auto& item : notes.attributes.items()) longest = std::max(longest, item.key().size());
  // Most often there is room even if no two ranks have a value in common.
  if (comm.all(own_bytes <= share_bytes && longest <= max_attribute_name_bytes)) return;
  Sizes sizes;
  for (const DeclaredValue& value : values) sizes[value.key] = value_entry_bytes(value);
  sizes = comm.reduce(std::move(sizes), [](Sizes& all, Sizes later) { all.merge(later); });
  comm.on_root("save: check the limits", [&] {
    if (longest > max_attribute_name_bytes)
      fail(ErrorKind::misuse, "an attribute's name is above the limit of {} bytes",
           max_attribute_name_bytes);
    for (const auto& [key, size] : sizes) bytes += size;
    require_within_limits(bytes + note_bytes, std::ssize(layouts));
  });
}

}  // namespace shardkeep
