#include "store/folder/run_folder.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "catalog/divergence.hpp"
#include "catalog/local_stats.hpp"
#include "store/folder/direct_sink.hpp"
#include "store/folder/model_files_write.hpp"
#include "store/hdf5/collective_sink.hpp"

namespace shardkeep {

/// The commit protocol, from the claim of a number to the new history.
class RunFolder::NewVersion final : public Transaction {
 public:
  NewVersion(RunFolder& tier, Comm& comm, const Captured& save)
      : tier_(tier), writer_(tier.writer_), comm_(comm), save_(save), manifest_(save.manifest) {
    manifest_.snapshot = save.due.snapshot;
  }
  NewVersion(const NewVersion&) = delete;
  NewVersion& operator=(const NewVersion&) = delete;
  ~NewVersion() override {
    sink_.reset();
    if (writer_ != nullptr && version_ > 0) writer_->discard(version_);
  }

  void start() {
    const auto [claimed, writes] = comm_.from_root("save: claim", [&] {
      UnsavedStats& stats = writer_->stats();
      stats.assign(LocalStats(writer_->lock(), tier_.log_).expand(stats.lines()));
      writer_->claim(manifest_);
      version_ = manifest_.version;
      folder_ = writer_->paths().version(version_, Stage::partial);
      carry_components();
      model_files_ = writer_->model_files().link(writer_->paths().version(manifest_.parent),
                                                 folder_, manifest_);
      return std::pair{std::pair{version_, folder_}, model_files_ != nullptr};
    });
    std::tie(version_, folder_) = claimed;
    writes_model_files_ = writes;
    if (save_.full_every > 1) refer_to_unchanged();
    open_sink();
  }

  [[nodiscard]] bool wants(int tensor) const override { return sink_->wants(tensor); }
  [[nodiscard]] std::optional<std::int64_t> alignment_of(int tensor) const override {
    return sink_->alignment_of(tensor);
  }
  [[nodiscard]] bool wants_padding() const override { return sink_->wants_padding(); }
  [[nodiscard]] NonFiniteTensors* non_finite() override { return &non_finite_; }
  void write(const std::vector<Block>& blocks) override { sink_->write(blocks); }
  void flush() override { sink_->flush(); }
  void finish(const std::vector<Checksums>& checksums) override {
    std::exchange(sink_, nullptr)->finish(checksums);
  }

  Committed commit(const SaveCost& so_far) override {
    SaveCost& cost = manifest_.cost.emplace(so_far);
    comm_.on_root("save: commit", [&] {
      describe_tensors();
      for (const auto& [name, file] : manifest_.files)
        cost.written_bytes += file.version_id == manifest_.id ? file.bytes : 0;
      writer_->commit(manifest_);
    });
    return {.version = std::exchange(version_, 0), .written_bytes = cost.written_bytes};
  }

 private:
  void carry_components() {
    if (!writer_->catalog().has_saved() || (!save_.carries_components && save_.unchanged.empty()))
      return;
    const auto carried = [&](const std::string& name) {
      return save_.unchanged.contains(name) ||
             (save_.carries_components && !save_.plan->components.contains(name));
    };
    refer_to_components(writer_->catalog().locate({}), carried, folder_, manifest_);
  }

  void refer_to_unchanged() {
    const auto find_parent = [&]() -> std::optional<Located> {
      if (!writer_->holds_current()) return std::nullopt;
      try {
        Located current = writer_->catalog().locate({});
        if (current.manifest.block_bytes == save_.plan->block_bytes &&
            current.manifest.increments + 1 < save_.full_every) {
          return current;
        }
      } catch (const Error& error) {
        tier_.log_.warning("everything is written afresh: {}", error.what());
      }
      return std::nullopt;
    };
    if (const auto parent = share_version(comm_, "save: find the parent", find_parent)) {
      tier_.unchanged_.refer(comm_, save_.plan->layouts, save_.digests(comm_), *parent, folder_,
                             manifest_);
    }
  }

  /// Whether the program may be in HDF5 or MPI-IO while this thread is.
  bool shares_libraries() {
    const bool is_main_thread = ::syscall(SYS_gettid) == ::getpid();  // glibc 2.28 has no gettid.
    const hdf5::OtherUses uses = is_main_thread ? hdf5::OtherUses() : hdf5::other_uses();
    if (comm_.all(!uses.any())) return false;
    comm_.on_root("save: lay out", [&] {
      if (!uses.hdf5 || !save_.hdf5_is_unguarded) return;
      fail(ErrorKind::misuse,
           "the program began to use HDF5 during this save, and this HDF5 is not thread-safe; load "
           "it before the first save");
    });
    return true;
  }

  void open_sink() {
    const SavePlan& plan = *save_.plan;
    SinkMemory& memory = tier_.sink_memory_;
    if (std::exchange(tier_.remembered_plan_, save_.plan).lock() != save_.plan)
      memory.files.reset();
    pass_ = hdf5::pass_gate(comm_);
    const bool shares = shares_libraries();
    const bool chose_direct = tier_.transfer_.writer == Writer::direct;
    if (shares && !chose_direct && !std::exchange(tier_.told_of_sharing_, true)) {
      tier_.log_.info(
          "the program uses HDF5 or MPI-IO itself, so saves beside it take the direct writer");
    }
    if (writes_model_files_) {
      comm_.on_root("save: write the config and tokenizer", [&] {
        const std::string name = write_model_files(*model_files_, folder_, manifest_);
        writer_->model_files().note_written(model_files_, name, manifest_.files.at(name));
      });
    }
    const Draft draft{plan.layouts,    plan.twins, plan.files, folder_, manifest_,
                      tier_.transfer_, memory,     pass_,      !shares, tier_.log_};
    sink_ = shares || chose_direct ? direct_sink(comm_, draft) : collective_sink(comm_, draft);
  }

  /// A tensor that was only carried keeps the layout of the save that wrote it.
  void describe_tensors() {
    const SavePlan& plan = *save_.plan;
    sort_tensors(manifest_);
    for (std::size_t tensor = 0; tensor < plan.layouts.size(); ++tensor) {
      const TensorInfo* stored = manifest_.find(plan.layouts[tensor].facts.key);
      if (stored == nullptr) continue;
      TensorInfo& described = manifest_.tensors[stored - manifest_.tensors.data()];
      described.ranks = plan.layouts[tensor].facts.ranks;
      described.holding = plan.layouts[tensor].facts.holding;
      if (!plan.layout_texts.empty()) described.layout = plan.layout_texts[tensor];
    }
    std::map<TensorKey, NonFinite> by_key;
    for (const auto [tensor, values] : non_finite_) by_key[plan.layouts[tensor].facts.key] = values;
    judge_tensors(manifest_, by_key, [&] { return read_parent(); });
  }

  [[nodiscard]] std::optional<Manifest> read_parent() const {
    for (const FolderTier* tier : std::array<const FolderTier*, 2>{&tier_, tier_.copy_}) {
      try {
        if (tier != nullptr) return tier->find(std::to_string(manifest_.parent)).value().manifest;
      } catch (const Error& error) {
        tier_.log_.debug("the parent version cannot be read: {}", error.what());
      }
    }
    return std::nullopt;
  }

  RunFolder& tier_;
  RunWriter* writer_;
  Comm& comm_;
  const Captured& save_;
  Manifest manifest_;
  Version version_ = 0;  // While it is claimed, and not committed.
  std::string folder_;
  bool writes_model_files_ = false;
  std::shared_ptr<const ModelFiles> model_files_;  // Those, on rank 0.
  NonFiniteTensors non_finite_;
  hdf5::GatePass pass_;
  std::unique_ptr<BlockSink> sink_;
};

RunFolder::RunFolder(RunWriter* writer, FolderTier* copy, FileSystemProfile profile,
                     Transfer transfer, const Log& log)
    : FolderTier(writer != nullptr ? writer->paths() : RunPaths({})),
      writer_(writer),
      copy_(copy),
      transfer_(std::move(transfer)),
      log_(log),
      unchanged_(log),
      sink_memory_{std::move(profile)} {}

std::unique_ptr<Transaction> RunFolder::begin(Comm& comm, const Captured& save) {
  auto version = std::make_unique<NewVersion>(*this, comm, save);
  version->start();
  return version;
}

void RunFolder::resume_from(Comm& comm, const Found& found) {
  if (found.passed_over.empty()) return;
  comm.on_root("restore: record the fallback",
               [&] { writer_->switch_to(found.candidate.selector, found.passed_over); });
}

// A writer that has caught up has another copy's history, which the folder does not have yet.
Catalog RunFolder::catalog() const {
  return writer_->is_caught_up() ? writer_->catalog() : FolderTier::catalog();
}

std::optional<Located> RunFolder::find(const std::string& selector) const {
  if (!writer_->is_caught_up() || !writer_->catalog().has_saved())
    return FolderTier::find(selector);
  return writer_->catalog().locate(selector);
}

std::shared_ptr<BlockSource> RunFolder::current_version(Comm& comm) {
  const bool is_here = writer_ == nullptr || !writer_->catalog().has_saved() || copy_ == nullptr ||
                       writer_->holds_current();
  if (copy_ == nullptr || comm.all(is_here)) return open(comm, {});
  return copy_->open(comm, {0, comm.is_root() ? std::to_string(writer_->history().current) : ""});
}

void RunFolder::require_ours(Comm& comm, std::string_view phase) const {
  comm.on_root(phase, [&] { writer_->lock().require_not_displaced(); });
}

}  // namespace shardkeep
