// The stored form of `Provenance`, for manifests and slots. See docs/format.md.
#pragma once

#include <shardkeep/version.hpp>

namespace shardkeep {

/// The attribute that repeats `model_folder`. Older readers and writers know only this.
inline constexpr const char* started_from_key = "shardkeep.started_from";

[[nodiscard]] Json provenance_json(const Provenance& provenance);
[[nodiscard]] Provenance parse_provenance(const Json& fields);

/// That of a `stored` document, whose other fields are in `version` already. If the document is
/// older than the field, those fields must tell. Nothing else may draw conclusions from `extra`.
[[nodiscard]] Provenance stored_provenance(const Json& stored, const VersionInfo& version);

}  // namespace shardkeep
