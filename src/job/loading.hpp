// Loads a state from what a search finds, for a job's restore and for a reader alike.
#pragma once

#include "engine/restore.hpp"
#include "job/fallback.hpp"

namespace shardkeep {

/// What an address names.
struct Place {
  Search search;
  fs::path safetensors{};  ///< If it is these, and no run.
};

/// Collective. How an address splits depends on the file system, so rank 0 decides.
[[nodiscard]] Place share_address(Comm& comm, const std::string& text, const S3& s3);

struct Loaded {
  Found found;
  Restored restored;
};

/// Collective. Restores the newest save there, or nothing if the run has never saved. It warns of a
/// fallback and of a save that has diverged. `admit` may throw `damaged` for a local save.
[[nodiscard]] std::optional<Loaded> load_newest(
    Comm& comm, const Place& place, const State& state, Selection selection, Scratch& scratch,
    const Log& log, const std::function<void(const SlotSource&)>& admit = {});

}  // namespace shardkeep
