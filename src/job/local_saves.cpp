#include "job/local_saves.hpp"

#include "base/text.hpp"

namespace shardkeep {

LocalSaves::LocalSaves(Context& context, OpenRun& run) : context_(context), run_(run) {
  const Local& options = context.options.local;
  if (!context.has_local_tier) return;
  const RunWriter* writer = run.writer();
  tier_.emplace(context.comm, options.dir, options.copies,
                writer != nullptr ? &writer->catalog() : nullptr, context.log);
  if (writer == nullptr) return;
  lineage_.emplace(*writer, context.log);
  stats_.emplace(writer->lock(), context.log);
}

bool LocalSaves::has_any() {
  const auto counts = [&](const LocalLabel& save) { return lineage_->objection(save).empty(); };
  return tier_ && context_.comm.broadcast(std::ranges::any_of(tier_->list(context_.comm), counts));
}

bool LocalSaves::has_current() {
  const auto is_it = [&](const LocalLabel& save) { return lineage_->is_current(save); };
  return tier_ && context_.comm.broadcast(std::ranges::any_of(tier_->list(context_.comm), is_it));
}

void LocalSaves::free() {
  // A successor on these hosts has its slots in the same folders.
  context_.comm.on_root("free the slots", [&] {
    run_.writer()->lock().require_not_displaced();
    stats_->start_file();
    stats_->remove_earlier_files();
  });
  tier_->free();
}

LocalSaves::Found LocalSaves::open(const LocalLabel& label, const std::string& current_id,
                                   bool check) {
  const bool is_current = label.id == current_id;
  auto source = tier_->open(context_.comm, label, check);
  if (source->least_copies() == 0) {
    // A version that has carried components numbers its tensors otherwise.
    auto version = is_current ? run_.current_version(context_.comm) : nullptr;
    if (!version || version->info().tensors.size() != source->info().tensors.size())
      fail(ErrorKind::damaged, "no host has some of its blocks whole");
    source->stack_on(std::move(version));
  }
  if (is_current) return {label, std::move(source), std::nullopt};
  const Description& description = source->description();
  Unsaved unsaved{description.due, description.stats, source->least_copies() < tier_->reach()};
  if (!label.pending_id.empty() && label.pending_id == current_id) {
    unsaved.due = {.waited_seconds = unsaved.due.waited_seconds};
    unsaved.stats.erase(0, description.pending_stats_bytes);
  }
  return {label, std::move(source), std::move(unsaved)};
}

void LocalSaves::require_components(const State& state, const Description& description) {
  if (!description.carries_components) return;
  auto lacking = component_names(state);
  std::erase_if(lacking, [&](const std::string& name) {
    return std::ranges::binary_search(description.components, name);
  });
  if (context_.comm.all(lacking.empty())) return;
  const auto version = run_.current_version(context_.comm);
  context_.comm.run_phase("restore: find carried components", [&] {
    for (const std::string& name : lacking) {
      const auto is_of_it = [&](const TensorInfo& tensor) { return tensor.key.component == name; };
      if (version && (version->info().values.contains(name) ||
                      std::ranges::any_of(version->info().tensors, is_of_it))) {
        fail(ErrorKind::damaged, "its job did not hold {:?}, which the version has", name);
      }
    }
  });
}

std::optional<LocalSaves::Found> LocalSaves::use_newest(
    bool check, const std::function<void(const Found&)>& use) {
  Comm& comm = context_.comm;
  std::vector<LocalLabel> seen = tier_->list(comm);
  std::vector<std::string> reasons;
  passed_over_work_ = false;
  const auto pass_over = [&](const LocalLabel& save, const std::string& why) {
    reasons.push_back(fmt::format("step {}: {}", save.step, why));
    passed_over_work_ = passed_over_work_ || (lineage_ && descends(save, run_.writer()->history()));
  };
  std::string current_id;
  std::tie(candidates_, current_id) = comm.from_root("restore: list the local saves", [&] {
    std::erase_if(seen, [&](const LocalLabel& save) {
      const std::string objection = lineage_->objection(save);
      if (!objection.empty()) pass_over(save, objection);
      return !objection.empty();
    });
    return std::pair{seen, run_.writer()->history().current_id};
  });

  for (bool checked = check; !candidates_.empty();) {
    const LocalLabel& label = candidates_.front();
    std::optional<Found> found;
    try {
      found = open(label, current_id, checked);
      use(*found);
      if (passed_over_work_)
        context_.log.warning("local saves were passed over:{}", bullets(reasons));
      return found;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      // Only a check of all copies tells which blocks are left.
      if (found && !std::exchange(checked, true)) continue;
      pass_over(label, error.cause());
    }
    candidates_.erase(candidates_.begin());
    checked = check;
  }
  if (passed_over_work_) {
    context_.log.warning("no local save can be used:{}", bullets(reasons));
  } else if (reasons.empty()) {
    context_.log.info("these hosts have no local save of the run");
  } else {
    context_.log.info("the local saves are out of date:{}", bullets(reasons));
  }
  return std::nullopt;
}

std::optional<Restored> LocalSaves::restore(const State& state, Selection selection) {
  unsaved_.reset();
  if (!tier_) return std::nullopt;
  Comm& comm = context_.comm;
  const Version current =
      comm.from_root("restore: find", [&] { return run_.writer()->history().current; });
  std::optional<Restored> restored;
  bool touched = false;
  const auto load = [&](const Found& found) {
    require_components(state, found.source->description());
    Selection own = selection;
    own.may_fall_back = true;
    own.before_loading = [&] {
      touched = true;
      if (lineage_) lineage_->note_attempt(found.label);
      selection.before_loading();
    };
    restored = restore_state(comm, found.source, state, own, context_.scratch);
  };
  // Without a version nothing would overwrite a failed attempt, so all is checked before it.
  const bool can_look = lazy_members(state).empty();
  const auto found = can_look ? use_newest(current == 0, load) : std::nullopt;
  if (!found && touched && current == 0) {
    fail(ErrorKind::damaged,
         "a local save changed while it was being read; the tensors' contents are now unspecified");
  }
  if (found) unsaved_ = found->unsaved;
  is_redundant_ = comm.all(can_look && !unsaved_ && !passed_over_work_);
  if (!unsaved_) candidates_.clear();
  if (lineage_) lineage_->start_from(candidates_, unsaved_ && unsaved_->lacks_copies);
  tier_->keep(found ? found->label.id : "");
  if (!found) return std::nullopt;
  restored->version = current;
  restored->local = true;
  return restored;
}

}  // namespace shardkeep
