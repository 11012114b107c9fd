#include "store/hdf5/file_sink.hpp"

#include "base/worker.hpp"
#include "store/hdf5/gate.hpp"
#include "store/hdf5/shared_file.hpp"

namespace shardkeep {
namespace {

/// What all ranks know of the files.
struct Offsets {
  struct Member {
    std::string name;
    bool reserved = false;  ///< Whether the file system has set its space aside.
    bool direct = false;
    bool has_bytes = false;

    static auto fields(auto& self) {
      return std::tie(self.name, self.reserved, self.direct, self.has_bytes);
    }
  };

  std::vector<Member> files;
  std::vector<std::int64_t> tensors;  ///< -1 for one that is not written.

  static auto fields(auto& self) { return std::tie(self.files, self.tensors); }
};

/// A network file system trades bytes with its other clients only at a close and an open.
void refresh(File& file) {
  if (file.is_on_local_disk()) return;
  file.close();
  file = File::open_existing(file.path());
}

class FileSink final : public BlockSink {
 public:
  FileSink(Comm& comm, Draft draft, FileWriters writers)
      : comm_(comm),
        draft_(std::move(draft)),
        writers_(std::move(writers)),
        gate_(hdf5::pass_gate(comm)) {
    offsets_ = comm.from_root("save: lay out", [&] { return create_files(); });
    comm.run_phase("save: open", [&] {
      allow_open_files(offsets_.files.size());
      for (const auto& member : offsets_.files) {
        if (!comm.is_root()) files_.push_back(File::open_existing(draft_.folder / member.name));
        // Without reserved space, a full disk can leave a hole anywhere.
        read_back_.emplace_back(draft_.transfer.read_back_all || !member.reserved);
      }
      for (const File& file : files_) on_local_disk_.push_back(file.is_on_local_disk());
    });
    for (int file = -1; const TensorLayout& layout : draft_.layouts) {
      if (file < 0 || layout.facts.key.component != (&layout - 1)->facts.key.component) ++file;
      file_of_.push_back(file);
    }
  }

  [[nodiscard]] bool wants(int tensor) const override { return offsets_.tensors[tensor] >= 0; }

  [[nodiscard]] std::optional<std::int64_t> alignment_of(int tensor) const override {
    if (!is_direct(file_of_[tensor])) return std::nullopt;
    return offsets_.tensors[tensor] % direct_alignment;
  }

  void write(int component, const std::vector<Block>& blocks) override {
    if (component != open_) flush();
    if (!offsets_.files[component].has_bytes) return;
    if (component != open_) {
      writer_ = writers_.open(files_[component], offsets_.files[component].direct);
      stream_.emplace(files_[component], *writer_, read_back_[component], is_direct(component));
      open_ = component;
      comm_.timeout().set_phase("save: write");
    }
    std::vector<Extent> extents;
    extents.reserve(blocks.size());
    for (const auto& [tensor, offset, bytes, checksum] : blocks)
      extents.push_back({offsets_.tensors[tensor] + offset, bytes});
    in_turn([this, extents = std::move(extents)] { stream_->write(extents); });
  }

  void flush() override {
    if (open_ < 0) return;
    if (offsets_.files[open_].direct) in_turn([this] { stream_->write_buffered({}); });
    worker_.wait_until_idle();
    if (!stream_->refusal().empty() && !errors_.get() &&
        !std::exchange(draft_.memory.direct_io_failed, true)) {
      draft_.log.warning("direct I/O failed, so saves go through the page cache: {}",
                         stream_->refusal());
    }
    try {
      writer_->close();
    } catch (...) {
      errors_.keep_current({.path = files_[open_].path()});
    }
    stream_.reset();
    writer_.reset();  // It calls HDF5, so it must not outlast the gate.
    open_ = -1;
    comm_.agree("save: write", errors_.get());
  }

  void finish(const std::vector<Checksums>& checksums) override {
    gate_.unlock();
    comm_.run_phase("save: sync", [&] {
      for (int file = 0; file < std::ssize(files_); ++file) {
        files_[file].sync();
        if (!on_local_disk_[file]) files_[file].close();
      }
    });
    // The tables wait until now: a network file system may write the whole page, with a neighbour's
    // bytes in it.
    comm_.on_root("save: checksums", [&] {
      for (int file = 0; file < std::ssize(files_); ++file) write_table(file, checksums);
    });
    comm_.run_phase("save: read back", [&] {
      for (int file = 0; file < std::ssize(files_); ++file) read_back(file);
      if (comm_.is_root()) file_set_->list_tensors(draft_.layouts, checksums, draft_.manifest);
    });
  }

 private:
  void write_table(int index, const std::vector<Checksums>& checksums) {
    File& file = files_[index];
    if (!on_local_disk_[index]) file = File::open_existing(file.path());
    const auto [offset, table] = file_set_->checksum_table(index, checksums);
    file.write(offset, std::as_bytes(std::span(table)));
    file.sync();
    if (!on_local_disk_[index]) file.close();
    read_back_[index].expect(offset, std::as_bytes(std::span(table)));
  }

  /// A network file system reads from its server only what no one on this host has open for writing
  /// or cached. By now all ranks have closed the file.
  void read_back(int index) {
    File& file = files_[index];
    if (!on_local_disk_[index]) {
      file = File::open_to_read(file.path());
      file.forget_cached();
    }
    read_back_[index].check(file);
    if (comm_.is_root()) metadata_[index].check(file);
    file.close();
  }

  void create_with_hints(const fs::path& path) {
    hdf5::create_with_hints(path, draft_.transfer.hints);
    if (std::exchange(draft_.memory.striping_checked, true)) return;
    if (const auto ignored = hdf5::ignored_striping(path, draft_.transfer.hints); !ignored.empty())
      draft_.log.warning("{}", ignored);
  }

  Offsets create_files() {
    const Transfer& transfer = draft_.transfer;
    Manifest& manifest = draft_.manifest;
    const bool linked = std::ranges::any_of(draft_.layouts, [&](const TensorLayout& layout) {
      return manifest.find(layout.facts.key) != nullptr;
    });
    std::optional<FileSet>& set = linked ? linked_files_ : draft_.memory.files;
    if (!set) set.emplace(draft_.layouts, draft_.twins, manifest, transfer);
    file_set_ = &*set;

    constexpr std::int64_t min_direct_file_bytes = 4 << 20;
    const auto hint = transfer.hints.find("direct_write");
    const bool may_be_direct = hint == transfer.hints.end() || hint->second != "false";
    allow_open_files(set->file_count());
    Offsets offsets;
    for (int index = 0; index < set->file_count(); ++index) {
      const fs::path path = draft_.folder / set->name_of(index);
      const hdf5::FileImage& image = set->lay_out(index, manifest);
      if (!transfer.hints.empty()) create_with_hints(path);
      File& file = files_.emplace_back(File::open_to_write(path));
      const bool reserved = image.write_to(file);
      refresh(file);
      ReadBack& read_back = metadata_.emplace_back(true);
      for (const auto& [offset, bytes] : image.metadata_extents()) read_back.expect(offset, bytes);
      offsets.files.push_back({set->name_of(index), reserved,
                               may_be_direct && reserved && image.bytes >= min_direct_file_bytes &&
                                   file.is_on_local_disk(),
                               image.offsets.back() > 0});
    }
    for (int tensor = 0; tensor < std::ssize(draft_.layouts); ++tensor)
      offsets.tensors.push_back(set->offset_of(tensor));
    return offsets;
  }

  [[nodiscard]] bool is_direct(int file) const {
    return offsets_.files[file].direct && on_local_disk_[file] && !draft_.memory.direct_io_failed;
  }

  /// Waits for the round before, and starts this one.
  void in_turn(std::function<void()> round) {
    const auto task = [this, round = std::move(round)] {
      try {
        if (errors_.get()) return writer_->write({});  // The other ranks make the call too.
        round();
      } catch (...) {
        errors_.keep_current({.path = files_[open_].path()});
      }
    };
    if (writers_.threads) {
      worker_.wait_until_idle();
      worker_.give(task);
    } else {
      task();
    }
    comm_.timeout().note_progress();
  }

  Comm& comm_;
  Draft draft_;
  FileWriters writers_;
  std::unique_lock<std::mutex> gate_;
  std::optional<FileSet> linked_files_;
  const FileSet* file_set_ = nullptr;  // On rank 0.
  std::vector<ReadBack> metadata_;     // On rank 0.
  Offsets offsets_;
  std::vector<int> file_of_;
  std::vector<File> files_;
  std::vector<bool> on_local_disk_;

  // These are the worker's while it is busy.
  int open_ = -1;
  std::vector<ReadBack> read_back_;
  std::unique_ptr<FileWriter> writer_;
  std::optional<FileStream> stream_;
  FirstError errors_;
  Worker worker_;
};

}  // namespace

std::unique_ptr<BlockSink> file_sink(Comm& comm, Draft draft, FileWriters writers) {
  return std::make_unique<FileSink>(comm, std::move(draft), std::move(writers));
}

}  // namespace shardkeep
