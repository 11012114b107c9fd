// PyTorch-BigGraph's checkpoint folders. docs/biggraph.md says what becomes what.
#pragma once

#include "formats/incoming.hpp"
#include "formats/output.hpp"

namespace shardkeep {

namespace pbg {

inline constexpr const char* version_file = "checkpoint_version.txt";
inline constexpr const char* config_file = "config.json";
inline constexpr const char* stats_file = "training_stats.json";
inline constexpr const char* optimizer_dataset = "optimizer/state_dict";
inline constexpr const char* key_attribute = "state_dict_key";
inline constexpr std::string_view model_group = "model/";
/// What the component of an entity type starts with.
inline constexpr std::string_view entities = "entities.";
inline const TensorKey optimizer_key{"optimizer", "state_dict"};

[[nodiscard]] inline std::string model_file(std::int64_t version) {
  return fmt::format("model.v{}.h5", version);
}
[[nodiscard]] inline std::string partition_file(const std::string& entity, std::int64_t part,
                                                std::int64_t version) {
  std::string name = fmt::format("embeddings_{}_{}.v{}.h5", entity, part, version);
  if (fs::path(name).filename() != name)
    fail(ErrorKind::unsupported, "the entity type {:?} cannot be in a file's name", entity);
  return name;
}

}  // namespace pbg

[[nodiscard]] Incoming read_pbg(const fs::path& folder);
/// `stats` are the lines that lead up to the version.
void write_pbg(const Contents& version, const std::vector<Json>& stats, const fs::path& destination,
               const Export& options, const Progress& progress);

}  // namespace shardkeep
