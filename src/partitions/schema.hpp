#pragma once

#include <string>
#include <vector>

#include <shardkeep/partitions.hpp>

#include "layout/region.hpp"

namespace shardkeep {

/// The names of an entity type's datasets. docs/format.md says what they hold.
namespace dataset {
inline constexpr const char* embeddings = "embeddings";
inline constexpr const char* offsets = "offsets";
inline constexpr const char* present = "present";
inline constexpr const char* empty_present = "empty_present";
inline constexpr const char* state = "state/";
inline constexpr const char* state_present = "state_present";
inline constexpr const char* opaque = "opaque";
inline constexpr const char* opaque_offsets = "opaque_offsets";
}  // namespace dataset

/// The embeddings, or one tensor of state.
struct Field {
  std::string name;  ///< In `Partition::state`.
  std::string dataset;
  DType dtype = DType::float32;
  Shape row_shape;
  std::int64_t row_bytes = 0;

  [[nodiscard]] Shape shape(std::int64_t rows) const;
};

/// What follows from an `EntityType`. One that makes no sense is `misuse`.
struct Schema {
  explicit Schema(EntityType given);

  [[nodiscard]] int parts() const { return static_cast<int>(type.rows.size()); }
  [[nodiscard]] Range rows_of(int part) const { return {offsets[part], offsets[part + 1]}; }
  /// Where a field starts in a written partition. After the last field come the opaque bytes.
  [[nodiscard]] std::int64_t start_of(int part, std::size_t field) const;
  [[nodiscard]] std::int64_t staged_bytes(int part) const {
    return start_of(part, fields.size()) + type.max_opaque_bytes;
  }

  [[nodiscard]] LocalTensor allocate(int part, std::size_t field) const;
  /// `misuse` unless the tensor can be this field.
  void check(int part, std::size_t field, const LocalTensor& tensor) const;
  /// For `Comm::agree`.
  [[nodiscard]] std::string fingerprint() const;

  EntityType type;
  std::vector<std::int64_t> offsets{0};
  std::vector<Field> fields;  ///< The embeddings come first.
};

}  // namespace shardkeep
