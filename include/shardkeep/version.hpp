/// @file
/// Facts about stored versions.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <shardkeep/json.hpp>
#include <shardkeep/tensor.hpp>

namespace shardkeep {

/// Version numbers start at 1, rise, may skip after a failure, and are never reused.
using Version = std::int64_t;

struct TensorKey {
  std::string component{};
  std::string name{};
  std::string holder{};  ///< The id of per-rank state; otherwise empty.

  /// `component/name`, followed by `[holder]` for per-rank state.
  [[nodiscard]] std::string text() const;
  auto operator<=>(const TensorKey&) const = default;
};

struct TensorInfo {
  TensorKey key{};
  DType dtype = DType::float32;
  Shape shape{};
  std::string file{};
  std::string dataset{};
  std::int64_t offset_bytes = 0;
  std::uint64_t digest = 0;  ///< Equal bytes in blocks of equal size have equal digests.
  bool is_json = false;      ///< Its bytes are the JSON text of a per-rank value.
  /// How the ranks held it at the save, such as `split(0)`. Empty if that is not recorded.
  std::string layout{};
  /// Which ranks had it, as triples of the first, a count and a stride. Empty if all did.
  std::vector<int> ranks{};
  /// Equal if the same ranks held the same parts of it. It is 0 if all held all, or if unknown.
  std::uint64_t holding = 0;

  [[nodiscard]] std::int64_t bytes() const;
};

/// What a version cost rank 0, from the call until its data files were durable.
struct SaveCost {
  double stall_seconds = 0;  ///< The part of `seconds` in which the training stood still.
  double seconds = 0;
  std::int64_t written_bytes = 0;  ///< By all ranks. Files that were linked do not count.
};

/// Where a version came from. All is empty for a program's own save of a model that it made itself.
struct Provenance {
  std::string imported_from{};  ///< For an import: `safetensors`, `torch`, `dcp` or `pbg`.
  std::string adapter{};        ///< What the program saved through: `dcp` or `lightning`.
  std::string model_folder{};   ///< Of the pretrained model that it descends from.
  bool bare_weights = false;    ///< The import's source was a model's weights and nothing else.
  /// Components of an import that only its source's program needs. A resume may lack them.
  std::vector<std::string> bookkeeping{};
  Json kept = Json::object();  ///< What else the source had, which an export gives back.
};

/// A version's metadata.
struct VersionInfo {
  Version version = 0;
  std::string id{};
  std::string run_id{};
  Version parent = 0;  ///< The version that was current when this one was saved, or 0.
  std::int64_t step = 0;
  std::optional<std::int64_t> epoch{};
  double time_seconds = 0;  ///< Since 1970.
  int ranks = 0;
  std::int64_t block_bytes = 0;
  Json config{};
  Json metrics{};
  Json extra{};
  Json attributes{};
  std::map<std::string, std::map<std::string, Json>> values{};  ///< By component, then name.
  std::vector<TensorInfo> tensors{};                            ///< Sorted by key.
  std::string job_id{};            ///< Of the Slurm job that saved it, if one did.
  int restart_count = 0;           ///< How often that job had been requeued.
  std::optional<SaveCost> cost{};  ///< Empty if it is not recorded.
  Provenance provenance{};
  /// A restore would read a local save. `version` is then the current one, or 0.
  bool local = false;

  /// The stored tensor with this key, or null.
  [[nodiscard]] const TensorInfo* find(const TensorKey& key) const;
};

/// One thing that `verify` found wrong.
struct Damage {
  std::string path{};
  std::string tensor{};  ///< Empty if the damage is not in a tensor.
  std::string cause{};
};

struct Verification {
  Version version = 0;
  std::int64_t tensors = 0;
  std::int64_t bytes = 0;
  std::vector<Damage> damage{};
};

/// Told how far a long operation has come.
using Progress = std::function<void(std::int64_t done_bytes, std::int64_t total_bytes)>;

}  // namespace shardkeep
