#include "catalog/lineage.hpp"

#include "base/error.hpp"

namespace shardkeep {
namespace {

/// The token of the writer that made a change, or nothing if that is not known.
std::string writer_of(const History& history, std::int64_t sequence) {
  const auto next = history.writers.upper_bound(sequence);
  return next == history.writers.begin() ? "" : std::prev(next)->second;
}

bool leads_to(const Catalog& earlier, const Catalog& later) {
  const History& first = earlier.history();
  const History& second = later.history();
  if (first.sequence == second.sequence && first.current_id != second.current_id) return false;
  const std::string ours = writer_of(first, first.sequence);
  const std::string theirs = writer_of(second, first.sequence);
  if (!ours.empty() && !theirs.empty()) return ours == theirs;
  // A history that was rebuilt has lost its writers, and only the versions can tell.
  const auto twin = sound_manifest(later.paths().version(first.current), later.paths().storage());
  return earlier.history_problem() || !twin || twin->id == first.current_id;
}

}  // namespace

bool is_ahead(const Catalog& other, const Catalog& own) {
  if (!other.has_saved() || !own.has_saved()) return other.has_saved();
  const auto refuse = [&](const std::string& cause) {
    fail_at(other.paths().root(), ErrorKind::mismatch, "it and {} {}; use another folder or prefix",
            own.paths().root().string(), cause);
  };
  if (other.history().run_id != own.history().run_id) refuse("are different runs");
  const bool ahead = other.history().sequence > own.history().sequence;
  if (!(ahead ? leads_to(own, other) : leads_to(other, own))) {
    refuse(fmt::format("have diverged: two jobs went on from one version, to {} and to {}",
                       other.history().current, own.history().current));
  }
  return ahead;
}

}  // namespace shardkeep
