#include "store/folder/file_sink.hpp"

#include "base/hash.hpp"
#include "base/parallel.hpp"
#include "base/worker.hpp"
#include "store/read_back.hpp"

namespace shardkeep {
namespace {

/// What all ranks know of the files.
struct Offsets {
  struct Member {
    std::string name;
    std::int64_t bytes = 0;
    bool reserved = false;  ///< Whether the file system has set its space aside.

    static auto fields(auto& self) { return std::tie(self.name, self.bytes, self.reserved); }
  };

  std::vector<Member> files;
  std::vector<std::int64_t> tensors;  ///< -1 for one that is not written.
  bool direct_writes = false;

  static auto fields(auto& self) { return std::tie(self.files, self.tensors, self.direct_writes); }
};

Written written_of(Extent extent) {
  return {{extent.offset, extent.end()}, checksum(extent.bytes)};
}

class FileSink final : public BlockSink {
 public:
  FileSink(Comm& comm, Draft draft, const FileWriters& writers)
      : comm_(comm),
        draft_(std::move(draft)),
        profile_(draft_.memory.profile),
        threads_(writers.threads) {
    offsets_ = comm.from_root("save: lay out", [&] { return create_files(); });
    comm.run_phase("save: open", [&] { open_files(); });
    writer_ = writers.make(targets_);
    stream_.emplace(targets_, *writer_, profile_.is_shared());
  }

  [[nodiscard]] bool wants(int tensor) const override { return offsets_.tensors[tensor] >= 0; }
  [[nodiscard]] bool wants_padding() const override { return profile_.is_shared(); }

  [[nodiscard]] std::optional<std::int64_t> alignment_of(int tensor) const override {
    // Short tensors that lie in memory as they do in the file take one call together.
    constexpr std::int64_t short_bytes = 256 << 10;
    if (!wants_padding() && !targets_[draft_.map.file_of(tensor)].direct_io &&
        draft_.layouts[tensor].facts.bytes() >= short_bytes) {
      return std::nullopt;
    }
    return offsets_.tensors[tensor] % direct_alignment;
  }

  void write(const std::vector<Block>& blocks) override {
    FileStream::Round round;
    for (const auto& [tensor, offset, bytes, checksum] : blocks) {
      const int file = draft_.map.file_of(tensor);
      const Extent extent{offsets_.tensors[tensor] + offset, bytes};
      round[file].push_back(extent);
      written_[file].push_back({{extent.offset, extent.end()}, checksum});
    }
    in_turn([this, round = std::move(round)] { stream_->write(round); });
  }

  void flush() override {
    in_turn([this] { stream_->flush(); });
    worker_.wait_until_idle();
    FirstError closing;
    closing.attempt([&] { writer_->close(); });
    draft_.pass.unlock();
    const auto& error = stream_->error() ? stream_->error() : closing.get();
    if (!stream_->refusal().empty() && !error && std::exchange(profile_.direct_writes, false)) {
      draft_.log.warning("direct I/O failed, so saves go through the page cache: {}",
                         stream_->refusal());
    }
    comm_.agree("save: write", error);
  }

  void finish(const std::vector<Checksums>& checksums) override {
    comm_.run_phase("save: sync", [&] {
      in_parallel(targets_.size(), parallel_files(), [&](auto index) {
        File& file = targets_[index].file;
        if (comm_.is_root()) write_table(static_cast<int>(index), checksums);
        file.sync();
        file.close();
      });
      if (comm_.is_root()) file_set_->list_tensors(draft_.layouts, checksums, draft_.manifest);
    });
    if (writer_->counts_bytes() && !draft_.transfer.read_back_all) return;
    comm_.run_phase("save: read back", [&] {
      for (std::size_t index = 0; index < targets_.size(); ++index)
        read_back(targets_[index].file.path(), written_[index]);
    });
  }

 private:
  [[nodiscard]] int parallel_files() const { return profile_.is_shared() ? max_parallel_files : 1; }

  void create(const fs::path& path, std::int64_t bytes) {
    const hdf5::Hints& hints = draft_.transfer.hints;
    const bool by_mpi = draft_.may_call_mpi_io && !hints.empty();
    if (const auto stripes = profile_.stripes_for(bytes);
        stripes && !(by_mpi && hdf5::asks_for_stripes(hints))) {
      create_striped(path, *stripes);
    }
    if (by_mpi) hdf5::create_with_hints(path, hints);
    targets_.push_back({File::open_to_write(path)});
    if (hints.empty() || std::exchange(draft_.memory.striping_checked, true)) return;
    if (const auto ignored = hdf5::ignored_striping(path, hints); !ignored.empty())
      draft_.log.warning("{}", ignored);
  }

  Offsets create_files() {
    Manifest& manifest = draft_.manifest;
    const bool linked = std::ranges::any_of(draft_.layouts, [&](const TensorLayout& layout) {
      return manifest.find(layout.facts.key) != nullptr;
    });
    std::optional<FileSet>& set = linked ? linked_files_ : draft_.memory.files;
    if (!set) set.emplace(draft_.layouts, draft_.twins, draft_.map, manifest);
    file_set_ = &*set;

    allow_open_files(set->file_count());
    Offsets offsets;
    for (int index = 0; index < set->file_count(); ++index) {
      const hdf5::FileImage& image = set->lay_out(index, manifest);
      create(draft_.folder / set->name_of(index), image.bytes);
      offsets.files.push_back(
          {set->name_of(index), image.bytes, image.write_to(targets_.back().file)});
      auto& written = written_.emplace_back();
      for (const Extent& extent : image.metadata_extents()) written.push_back(written_of(extent));
    }
    for (int tensor = 0; tensor < std::ssize(draft_.layouts); ++tensor)
      offsets.tensors.push_back(set->offset_of(tensor));
    const auto hint = draft_.transfer.hints.find("direct_write");
    offsets.direct_writes = hint == draft_.transfer.hints.end() || hint->second != "false";
    return offsets;
  }

  void open_files() {
    constexpr std::int64_t min_direct_file_bytes = 4 << 20;
    allow_open_files(offsets_.files.size());
    written_.resize(offsets_.files.size());
    if (!comm_.is_root()) {
      // An NFS server first takes each file's delegation back from rank 0, in 0.1 s or more.
      std::vector<std::optional<File>> files(offsets_.files.size());
      in_parallel(files.size(), parallel_files(), [&](auto index) {
        files[index] = File::open_existing(draft_.folder / offsets_.files[index].name);
      });
      for (std::optional<File>& file : files) targets_.push_back({std::move(*file)});
    }
    for (std::size_t index = 0; const auto& [name, bytes, reserved] : offsets_.files) {
      FileStream::Target& target = targets_[index++];
      target.shows_holes = reserved && profile_.kind == FileSystemKind::local_disk;
      // On a disk, direct writes that must find their space take turns.
      target.direct_io = offsets_.direct_writes && profile_.direct_writes &&
                         bytes >= min_direct_file_bytes && (reserved || profile_.is_shared());
    }
  }

  void write_table(int file, const std::vector<Checksums>& checksums) {
    const auto [offset, table] = file_set_->checksum_table(file, checksums);
    const Extent extent{offset, std::as_bytes(std::span(table))};
    targets_[file].file.write(offset, extent.bytes);
    written_[file].push_back(written_of(extent));
  }

  /// Waits for the round before, and starts this one.
  void in_turn(std::function<void()> round) {
    if (threads_) {
      worker_.wait_until_idle();
      worker_.give(std::move(round));
    } else {
      round();
    }
    comm_.timeout().note_progress();
  }

  Comm& comm_;
  Draft draft_;
  FileSystemProfile& profile_;
  bool threads_;
  std::optional<FileSet> linked_files_;
  const FileSet* file_set_ = nullptr;  // On rank 0.
  Offsets offsets_;
  std::vector<FileStream::Target> targets_;
  std::vector<std::vector<Written>> written_;  // For each file.

  // These are the worker's while it is busy.
  std::unique_ptr<FileWriter> writer_;
  std::optional<FileStream> stream_;
  Worker worker_;
};

}  // namespace

std::unique_ptr<BlockSink> file_sink(Comm& comm, Draft draft, const FileWriters& writers) {
  return std::make_unique<FileSink>(comm, std::move(draft), writers);
}

}  // namespace shardkeep
