// The fields of the dataclasses in _results.py.
#include "bridge.hpp"
#include "catalog/provenance.hpp"

namespace shardkeep::python {
namespace {

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace

Json to_json(const Restored& restored) {
  Json changes = Json::object();
  for (const auto& [key, stored, current] : restored.config_changes)
    changes[key] = Json::array({or_null(stored), or_null(current)});
  Json passed_over = Json::array();
  for (const auto& [version, cause] : restored.passed_over)
    passed_over.push_back(Json::array({version, cause}));
  return {{"warm_start", restored.origin == Origin::warm_start},
          {"version", restored.version},
          {"step", restored.step},
          {"epoch", or_null(restored.epoch)},
          {"saved_ranks", restored.saved_ranks},
          {"config", restored.config},
          {"metrics", restored.metrics},
          {"extra", restored.extra},
          {"loaded", restored.loaded},
          {"skipped", restored.skipped},
          {"missing", restored.missing},
          {"unexpected", restored.unexpected},
          {"started", restored.started},
          {"dropped", restored.dropped},
          {"config_changes", std::move(changes)},
          {"passed_over", std::move(passed_over)},
          {"local", restored.local}};
}

nb::object to_python(const Saved& saved) {
  return nb::module_::import_("shardkeep._results")
      .attr("Saved")(saved.version, saved.step, saved.cost.stall_seconds, saved.cost.seconds,
                     saved.cost.written_bytes);
}

Json to_json(const VersionInfo& info) {
  return {{"version", info.version},
          {"step", info.step},
          {"epoch", or_null(info.epoch)},
          {"ranks", info.ranks},
          {"time_seconds", info.time_seconds},
          {"config", info.config},
          {"metrics", info.metrics},
          {"extra", info.extra},
          {"attributes", info.attributes},
          {"local", info.local},
          {"provenance", provenance_json(info.provenance)}};
}

Json to_json(const Listing& listing) {
  return {{"version", listing.version},      {"snapshot", listing.snapshot},
          {"current", listing.current},      {"abandoned", listing.abandoned},
          {"problem", listing.problem},      {"step", listing.step},
          {"epoch", or_null(listing.epoch)}, {"time_seconds", listing.time_seconds},
          {"ranks", listing.ranks},          {"bytes", listing.bytes},
          {"metrics", listing.metrics},      {"pinned", listing.pinned},
          {"diverged", listing.diverged}};
}

Json to_json(const Verification& verification) {
  Json damage = Json::array();
  for (const auto& [path, tensor, cause] : verification.damage)
    damage.push_back(Json::array({path, tensor, cause}));
  return {{"version", verification.version},
          {"tensors", verification.tensors},
          {"bytes", verification.bytes},
          {"damage", std::move(damage)}};
}

}  // namespace shardkeep::python
