#include "catalog/provenance.hpp"

#include <algorithm>

namespace shardkeep {
namespace {

/// Python notes the versions of a module's classes, and an import never has a module to ask.
bool has_live_module(const VersionInfo& version) {
  const auto is_note = [](const auto& value) {
    return value.first.starts_with(".hints/versions/");
  };
  return std::ranges::any_of(version.values, [&](const auto& named) {
    return std::ranges::any_of(named.second, is_note);
  });
}

/// Importers and the DCP adapter have left their marks in `extra`. A program may use the same keys,
/// or have saved an import's `extra` again, so all else must be as they left it too.
Provenance inferred_from_extra(const VersionInfo& version) {
  const Json& extra = version.extra;
  if (extra == Json{{"names", "dcp"}}) return {.adapter = "dcp"};
  if (!extra.is_object() || !version.metrics.empty() || has_live_module(version)) return {};
  const auto is_only = [&](const char* key, std::size_t others = 0) {
    return extra.size() == 1 + others && extra.contains(key) && extra[key].is_object();
  };
  if (is_only("pbg") && extra["pbg"].value("version", Json()) == version.step &&
      extra["pbg"].contains("keys") && extra["pbg"].contains("attributes"))
    return {.imported_from = "pbg", .kept = extra["pbg"]};
  if (!version.config.empty()) return {};
  if (version.step == 0 && is_only("safetensors"))
    return {.imported_from = "safetensors", .bare_weights = true, .kept = extra["safetensors"]};
  if (version.step == 0 && extra == Json{{"bare_weights", true}})
    return {.imported_from = "torch", .bare_weights = true};
  const Json names = extra.value("bookkeeping", Json::array());
  if (version.ranks == 1 && is_only("torch", names.empty() ? 0 : 1) && names.is_array() &&
      std::ranges::all_of(names, &Json::is_string))
    return {.imported_from = "torch", .bookkeeping = names};
  return {};
}

}  // namespace

Json provenance_json(const Provenance& provenance) {
  return {{"imported_from", provenance.imported_from}, {"adapter", provenance.adapter},
          {"model_folder", provenance.model_folder},   {"bare_weights", provenance.bare_weights},
          {"bookkeeping", provenance.bookkeeping},     {"kept", provenance.kept}};
}

Provenance parse_provenance(const Json& fields) {
  return {.imported_from = fields.value("imported_from", ""),
          .adapter = fields.value("adapter", ""),
          .model_folder = fields.value("model_folder", ""),
          .bare_weights = fields.value("bare_weights", false),
          .bookkeeping = fields.value("bookkeeping", std::vector<std::string>()),
          .kept = fields.value("kept", Json::object_t())};
}

Provenance stored_provenance(const Json& stored, const VersionInfo& version) {
  if (stored.contains("provenance")) return parse_provenance(decode(stored["provenance"]));
  Provenance provenance = inferred_from_extra(version);
  const auto folder = version.attributes.find(started_from_key);
  if (folder != version.attributes.end() && folder->is_string()) provenance.model_folder = *folder;
  return provenance;
}

}  // namespace shardkeep
