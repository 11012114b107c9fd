#include <shardkeep/checkpointer.hpp>

#include "base/json.hpp"
#include "base/wire.hpp"
#include "catalog/retention.hpp"
#include "catalog/run_writer.hpp"
#include "engine/restore.hpp"
#include "engine/write.hpp"
#include "hdf5/gate.hpp"

namespace shardkeep {

class Checkpointer::Impl {
 public:
  Impl(MPI_Comm comm, const fs::path& run, Options options)
      : options_(std::move(options)),
        comm_(comm),
        log_(options_.log, comm_.rank()),
        scratch_(options_.transfer.budget_bytes) {
    comm_.together(
        "open",
        [&] {
          check_transfer(options_.transfer);
          check_keep(options_.keep);
          at_site({.tensor = "config"}, [&] { (void)encode(options_.config); });
        },
        fmt::format("{}, {}", run.lexically_normal().string(), transfer_terms(options_.transfer)));
    has_checkpoint_ = wire::unpack<bool>(comm_.from_root("open", [&] {
      constexpr double lock_wait_seconds = 10;
      writer_.emplace(run.empty() ? run : fs::absolute(run), lock_wait_seconds, log_);
      return wire::pack(writer_->catalog().has_saved());
    }));
  }

  std::optional<Restored> restore(const State& state, const Load& load) {
    const auto source = share_version(
        comm_, "restore",
        [&]() -> std::optional<Located> {
          if (!writer_->catalog().has_saved()) return std::nullopt;
          return writer_->catalog().locate({});
        },
        load_terms(load));
    if (!source) return std::nullopt;
    Restored restored =
        restore_state(comm_, *source, state, load, OtherComponents::unexpected, scratch_);
    log_.info("resumed from version {} at step {}, saved on {} ranks and restored on {}",
              restored.version, restored.step, restored.saved_ranks, comm_.size());
    return restored;
  }

  Version save(const State& state, std::int64_t step, const Json& metrics, const Notes& notes) {
    Walked walked;
    comm_.together(
        "save",
        [&] {
          if (!metrics.is_null() && !metrics.is_object()) {
            fail(ErrorKind::misuse, "metrics must be a JSON object");
          }
          (void)encode({metrics, notes.extra});
          walked = walk_to_save(state, comm_.rank());
        },
        fmt::format("step {}", step));
    const auto plan = planner_.plan(comm_, walked, options_.transfer, scratch_);
    const LocalTiles tiles(plan->layouts, walked.tensors, comm_.rank());

    Manifest manifest;
    manifest.values = gather_values(comm_, walked.values);
    manifest.step = step;
    manifest.epoch = notes.epoch;
    manifest.ranks = comm_.size();
    manifest.block_bytes = options_.transfer.block_bytes;
    manifest.config = options_.config;
    manifest.metrics = metrics;
    manifest.extra = notes.extra;
    const auto [version, folder] =
        wire::unpack<std::pair<Version, std::string>>(comm_.from_root("save: claim", [&] {
          writer_->claim(manifest);
          return wire::pack(manifest.version,
                            writer_->paths().version(manifest.version, Stage::partial).string());
        }));
    try {
      const hdf5::Turn turn;
      turn.wait();
      write_tensors(comm_, *plan, tiles, folder, options_.transfer, scratch_, manifest);
      comm_.on_root("save: commit", [&] { writer_->commit(manifest); });
    } catch (const Error&) {
      if (writer_) writer_->discard(version);
      throw;
    }
    has_checkpoint_ = true;
    log_.info("saved step {} as version {}", step, version);
    comm_.on_root("save: prune", [&] { writer_->prune(options_.keep); });
    return version;
  }

  void switch_to(Version version) {
    comm_.on_root(
        "switch", [&] { writer_->switch_to(version); }, fmt::format("version {}", version));
    has_checkpoint_ = true;
  }

  void close() {
    comm_.agree("close");
    comm_.on_root("close", [&] { writer_.reset(); });
  }

  [[nodiscard]] bool has_checkpoint() const { return has_checkpoint_; }

 private:
  Options options_;
  Comm comm_;
  Log log_;
  Scratch scratch_;
  SavePlanner planner_;
  std::optional<RunWriter> writer_;
  bool has_checkpoint_ = false;
};

Checkpointer::Checkpointer(MPI_Comm comm, const std::filesystem::path& run, Options options)
    : impl_(std::make_unique<Impl>(comm, run, std::move(options))) {}
Checkpointer::Checkpointer(Checkpointer&&) noexcept = default;
Checkpointer& Checkpointer::operator=(Checkpointer&&) noexcept = default;
Checkpointer::~Checkpointer() = default;

Checkpointer::Impl& Checkpointer::impl() const {
  if (!impl_) fail(ErrorKind::misuse, "the Checkpointer is closed");
  return *impl_;
}

std::optional<Restored> Checkpointer::restore(const State& state, const Load& load) {
  return impl().restore(state, load);
}

Version Checkpointer::save(const State& state, std::int64_t step, const Json& metrics,
                           const Notes& notes) {
  return impl().save(state, step, metrics, notes);
}

void Checkpointer::switch_to(Version version) { impl().switch_to(version); }

void Checkpointer::close() {
  if (const auto closing = std::move(impl_)) closing->close();
}

bool Checkpointer::has_checkpoint() const { return impl().has_checkpoint(); }

}  // namespace shardkeep
