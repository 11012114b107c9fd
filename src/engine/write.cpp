#include "engine/write.hpp"

#include "base/hash.hpp"
#include "base/wire.hpp"
#include "engine/read_back.hpp"
#include "engine/source.hpp"

namespace shardkeep {
namespace {

struct BlockChecksum {
  int file = 0;
  std::int64_t index = 0;
  std::uint64_t value = 0;

  static auto fields(auto& self) { return std::tie(self.file, self.index, self.value); }
};

/// One save's files, as one rank sees them.
class Writer {
 public:
  Writer(Comm& comm, const SavePlan& plan, fs::path folder, const Transfer& transfer,
         Offsets offsets)
      : comm_(comm),
        plan_(plan),
        files_(plan.files.files),
        folder_(std::move(folder)),
        transfer_(transfer),
        offsets_(std::move(offsets)),
        read_back_(files_.size()) {}

  void run(const LocalTiles& tiles, Scratch& scratch, Manifest& manifest) {
    std::optional<Mover> mover;
    // Opening each file alone first finds most failures while they cannot hang anyone.
    comm_.together("save: open", [&] {
      for (const auto& file : files_) direct_.push_back(File::open_existing(folder_ / file.name));
      mover.emplace(comm_, plan_.layouts, tiles, transfer_.block_bytes, scratch, errors_);
    });
    comm_.together("save: open collectively", [&] {
      for (const File& file : direct_) {
        at_site({.path = file.path()},
                [&] { shared_.emplace_back(comm_.handle(), file.path(), transfer_.hints); });
      }
    });
    for (const Round& round : plan_.rounds) {
      const auto blocks = mover->blocks_of(round);
      mover->collect(round, blocks);
      write_round(round, blocks);
    }
    write_checksums();
    for (std::size_t file = 0; file < files_.size(); ++file) {
      collectively(file, [&] { shared_[file].close(); });
    }
    errors_.attempt([&] {
      for (File& file : direct_) file.sync();
    });
    comm_.agree("save: write", errors_.get());

    // Other ranks may have written this one's blocks, so they are looked for only now.
    comm_.together("save: read back", [&] { read_back(manifest); });
    if (comm_.is_root()) list_tensors(manifest);
  }

 private:
  /// Makes a collective call even after a failure, since the other ranks will.
  template <class Call>
  void collectively(std::size_t file, Call call) {
    try {
      call();
    } catch (...) {
      errors_.attempt([] { throw; }, [&] { return ErrorSite{.path = direct_[file].path()}; });
    }
  }

  void write_round(const Round& round, const Mover::Blocks& blocks) {
    std::map<std::pair<int, int>, std::vector<hdf5::Segment>> segments;  // By lane and tensor.
    std::vector<Range> touched(files_.size());
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      const OwnedBlock& block = round.owned[i];
      const FileSet::Place& place = plan_.files.places[block.tensor];
      const auto index = place.first_block + block.bytes.begin / transfer_.block_bytes;
      wire::append(checksums_, BlockChecksum{place.file, index, checksum(blocks[i])});
      const auto offset = offsets_[place.file][place.dataset] + block.bytes.begin;
      read_back_[place.file].expect(offset, blocks[i]);
      segments[{block.lane, block.tensor}].push_back({block.bytes.begin, blocks[i]});
      Range& range = touched[place.file];
      range = {range.empty() ? offset : std::min(range.begin, offset),
               std::max(range.end, offset + block.bytes.size())};
    }
    for (int lane = 0; lane < std::ssize(round.lanes); ++lane) {
      std::map<int, std::vector<hdf5::DatasetWrite>> writes;  // By file.
      for (const int tensor : round.lanes[lane]) {
        const FileSet::Place& place = plan_.files.places[tensor];
        writes[place.file].push_back({&files_[place.file].spec.datasets[place.dataset],
                                      std::move(segments[{lane, tensor}])});
      }
      for (const auto& [file, datasets] : writes) {
        collectively(file, [&] { shared_[file].write(datasets); });
      }
    }
    for (std::size_t file = 0; file < files_.size(); ++file) {
      if (touched[file].empty()) continue;
      direct_[file].start_writeback(touched[file].begin, touched[file].size());
    }
  }

  void write_checksums() {
    const std::string gathered = comm_.gather(checksums_);
    for (const auto& file : files_) {
      tables_.emplace_back(comm_.is_root() ? file.spec.datasets.back().shape[0] : 0);
    }
    for (const auto& [file, index, value] : wire::unpack_all<BlockChecksum>(gathered)) {
      tables_[file][index] = value;
    }
    for (std::size_t file = 0; file < files_.size(); ++file) {
      hdf5::DatasetWrite table{&files_[file].spec.datasets.back(), {}};
      if (table.dataset->shape[0] == 0) continue;
      if (comm_.is_root()) {
        table.segments.push_back({0, std::as_bytes(std::span(tables_[file]))});
        read_back_[file].expect(offsets_[file].back(), table.segments[0].bytes);
      }
      collectively(file, [&] { shared_[file].write({table}); });
    }
  }

  void read_back(const Manifest& manifest) const {
    try {
      for (std::size_t file = 0; file < files_.size(); ++file) {
        // A fresh descriptor, since NFS shows other clients' writes only from an open on.
        const File written = File::open_to_read(direct_[file].path());
        read_back_[file].check(written);
        if (comm_.is_root()) check_structure(written, manifest.files.at(files_[file].name));
      }
    } catch (const Error& error) {
      throw Error(ErrorKind::io, error.cause(), error.site());  // No checkpoint is damaged.
    }
  }

  void list_tensors(Manifest& manifest) const {
    for (std::size_t tensor = 0; tensor < plan_.layouts.size(); ++tensor) {
      const TensorFacts& facts = plan_.layouts[tensor].facts;
      const FileSet::Place& place = plan_.files.places[tensor];
      const auto checksums =
          std::span(tables_[place.file])
              .subspan(place.first_block, block_count(facts.bytes(), transfer_.block_bytes));
      manifest.tensors.push_back({facts.key, facts.dtype, facts.shape, files_[place.file].name,
                                  place.path, offsets_[place.file][place.dataset],
                                  digest_of(checksums), facts.is_json});
      manifest.checksum_offsets.push_back(offsets_[place.file].back() + 8 * place.first_block);
    }
  }

  Comm& comm_;
  const SavePlan& plan_;
  const std::vector<FileSet::Member>& files_;
  fs::path folder_;
  const Transfer& transfer_;
  Offsets offsets_;

  std::vector<File> direct_;
  std::vector<hdf5::SharedFile> shared_;
  std::vector<ReadBack> read_back_;
  std::string checksums_;
  std::vector<std::vector<std::uint64_t>> tables_;
  FirstError errors_;
};

}  // namespace

void write_tensors(Comm& comm, const SavePlan& plan, const LocalTiles& tiles,
                   const fs::path& folder, const Transfer& transfer, Scratch& scratch,
                   Manifest& manifest) {
  auto offsets = wire::unpack<Offsets>(comm.from_root("save: lay out", [&] {
    return wire::pack(create_files(plan.files, folder, transfer, manifest));
  }));
  Writer(comm, plan, folder, transfer, std::move(offsets)).run(tiles, scratch, manifest);
}

}  // namespace shardkeep
