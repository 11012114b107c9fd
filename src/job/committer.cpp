#include "job/committer.hpp"

#include <unistd.h>

#include "base/text.hpp"
#include "catalog/divergence.hpp"
#include "engine/write.hpp"
#include "job/search.hpp"
#include "policy/launcher.hpp"
#include "store/folder/direct_sink.hpp"
#include "store/hdf5/collective_sink.hpp"

namespace shardkeep {
namespace {

/// A tensor that was only carried keeps the layout of the save that wrote it.
void note_layouts(const SavePlan& plan, Manifest& manifest) {
  sort_tensors(manifest);
  for (std::size_t tensor = 0; tensor < plan.layout_texts.size(); ++tensor) {
    if (const TensorInfo* stored = manifest.find(plan.layouts[tensor].facts.key))
      manifest.tensors[stored - manifest.tensors.data()].layout = plan.layout_texts[tensor];
  }
}

std::int64_t bytes_made_by(const Manifest& manifest) {
  std::int64_t bytes = 0;
  for (const auto& [name, file] : manifest.files)
    bytes += file.version_id == manifest.id ? file.bytes : 0;
  return bytes;
}

}  // namespace

Committer::Committer(Context& context, OpenRun& run, LocalWriter& local)
    : context_(context),
      options_(context.options),
      run_(run),
      local_writer_(local),
      comm_(context.comm.handle(), options_.transfer.timeout_seconds, options_.log.level),
      unchanged_(context.log),
      sink_memory_{run.profile()} {
  context.comm.timeout().follow(comm_.timeout());
}

void Committer::commit(SaveOperation& save) {
  const Stopwatch stopwatch;
  SaveOrder& order = save.order();
  Manifest& manifest = order.manifest;
  RunWriter* writer = run_.writer();
  if (order.in_slot) {
    local_writer_.seal(save);
  } else {
    if (save.in_background()) comm_.run_phase("save: capture", [&] { save.finish_capture(); });
    stop_if_orphaned();
    // A dead job's local save brings its values with it.
    manifest.values.merge(gather_values(comm_, std::move(order.values)));
  }
  const auto [version, folder] = comm_.from_root("save: claim", [&] {
    writer->claim(manifest);
    return std::pair{manifest.version,
                     writer->paths().version(manifest.version, Stage::partial).string()};
  });
  try {
    refer_to_stored(order, folder);
    const auto non_finite = write(save, folder);
    if (save.in_background()) comm_.run_phase("save: fence", [&] { save.require_fence(); });
    stop_if_orphaned();
    comm_.on_root("save: commit", [&] {
      note_layouts(*order.plan, manifest);
      judge_tensors(manifest, non_finite, [&] { return parent_of(manifest); });
      save.note_written(bytes_made_by(manifest));
      manifest.cost = save.cost();
      writer->commit(manifest);
    });
  } catch (const Error&) {
    comm_.on_root("save: discard", [&] {
      writer->discard(version);
      writer->lock().require_not_displaced();
    });
    throw;
  }
  committed_ = manifest.version = version;
  save.note_commit(version);
  if (const SaveCost cost = save.cost(); writer != nullptr) {
    context_.log.info("saved step {} as version {} in {:.2f} s: {} at {}, with a stall of {:.3f} s",
                      manifest.step, version, cost.seconds, size_text(cost.written_bytes),
                      rate_text(cost.written_bytes, cost.seconds), cost.stall_seconds);
  } else {
    context_.log.info("saved step {} as version {} in {:.2f} s", manifest.step, version,
                      cost.seconds);
  }
  if (manifest.snapshot.empty())
    run_.announce();  // Or the bucket would get it without its snapshot.
  try {
    follow_up(order);
  } catch (const Error& error) {
    unchanged_.distrust_files();
    comm_.on_root("save: follow up", [&] { writer->lock().require_not_displaced(); });
    run_.announce();
    throw Error(error.kind(),
                fmt::format("{}; version {} itself is committed", error.cause(), version),
                error.site());
  }
  last_seconds_ = stopwatch.seconds();
}

void Committer::refer_to_stored(SaveOrder& order, const fs::path& folder) {
  const SavePlan& plan = *order.plan;
  const RunWriter* writer = run_.writer();
  if (options_.carry_components || !order.lazy.members().empty()) {
    comm_.on_root("save: carry", [&] {
      if (!writer->catalog().has_saved() || (!options_.carry_components && order.unchanged.empty()))
        return;
      const auto carried = [&](const std::string& name) {
        return order.unchanged.contains(name) ||
               (options_.carry_components && !plan.components.contains(name));
      };
      refer_to_components(writer->catalog().locate({}), carried, folder, order.manifest);
    });
  }
  if (!options_.incremental.enabled) return;
  const auto parent =
      share_version(comm_, "save: find the parent", [&]() -> std::optional<Located> {
        if (!writer->holds_current()) return std::nullopt;
        try {
          Located current = writer->catalog().locate({});
          if (current.manifest.block_bytes == plan.block_bytes &&
              current.manifest.increments + 1 < options_.incremental.full_every) {
            return current;
          }
        } catch (const Error& error) {
          context_.log.warning("everything is written afresh: {}", error.what());
        }
        return std::nullopt;
      });
  if (!parent) return;
  unchanged_.refer(comm_, plan.layouts, digests_of(comm_, plan, order.tiles, context_.scratch),
                   *parent, folder, order.manifest);
}

bool Committer::shares_libraries(const SaveOperation& save) {
  const hdf5::OtherUses uses = ::gettid() == ::getpid() ? hdf5::OtherUses() : hdf5::other_uses();
  if (comm_.all(!uses.any())) return false;
  comm_.on_root("save: lay out", [&] {
    if (uses.hdf5 && !context_.hdf5_has_lock && save.in_background() && !save.holds_caller()) {
      fail(ErrorKind::misuse,
           "the program began to use HDF5 during this save, and this HDF5 is not thread-safe; load "
           "it before the first save");
    }
  });
  return true;
}

std::optional<Manifest> Committer::parent_of(const Manifest& manifest) const {
  for (const auto& tier : run_.tiers()) {
    try {
      if (auto parent = tier->find(std::to_string(manifest.parent)))
        return std::move(parent->manifest);
    } catch (const Error& error) {
      context_.log.debug("the parent version cannot be read: {}", error.what());
    }
  }
  return std::nullopt;
}

std::map<TensorKey, NonFinite> Committer::write(SaveOperation& save, const fs::path& folder) {
  SaveOrder& order = save.order();
  const SavePlan& plan = *order.plan;
  if (std::exchange(remembered_plan_, order.plan).lock() != order.plan) sink_memory_.files.reset();
  hdf5::GatePass pass = hdf5::pass_gate(comm_);
  const bool shares = shares_libraries(save);
  const bool direct = shares || options_.transfer.writer == Writer::direct;
  if (shares && options_.transfer.writer != Writer::direct &&
      !std::exchange(told_of_sharing_, true))
    context_.log.info(
        "the program uses HDF5 or MPI-IO itself, so saves beside it take the direct writer");
  const Draft draft{plan.layouts,      plan.twins,   plan.files, folder,  order.manifest,
                    options_.transfer, sink_memory_, pass,       !shares, context_.log};
  const auto sink = direct ? direct_sink(comm_, draft) : collective_sink(comm_, draft);
  save.release_caller();
  const auto on_rounds_done = [&](int rounds) {
    // The capture of a slot is over, and the next local save may be planning its own.
    if (!order.in_slot) save.note_rounds_done(rounds);
  };
  NonFiniteTensors found;
  write_blocks(comm_, plan, order.tiles, context_.scratch, *sink, on_rounds_done, &found);
  std::map<TensorKey, NonFinite> by_key;
  for (const auto [tensor, values] : found) by_key[plan.layouts[tensor].facts.key] = values;
  return by_key;
}

void Committer::follow_up(SaveOrder& order) {
  FirstError adoption;
  if (HeldComponents lazy = std::move(order.lazy); !lazy.members().empty())
    adoption.attempt([&] { lazy.adopt(comm_, run_.current_version(comm_), {.just_saved = true}); });
  comm_.run_phase("save: hook", [&] {
    if (options_.hooks.on_commit)
      options_.hooks.on_commit(order.manifest.version, order.manifest.step);
  });
  comm_.on_root("save: snapshot", [&] {
    if (run_.writer()->make_due_snapshots()) run_.announce();
  });
  if (adoption.get()) throw Error(*adoption.get());
  run_.prune(comm_);
}

}  // namespace shardkeep
