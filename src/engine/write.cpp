#include "engine/write.hpp"

#include "base/hash.hpp"
#include "base/wire.hpp"
#include "engine/checksums.hpp"
#include "store/block_source.hpp"
#include "store/hdf5/traps.hpp"
#include "store/read_back.hpp"

namespace shardkeep {
namespace {

/// One save's files, as one rank sees them.
class Writer {
 public:
  Writer(Comm& comm, const WriteRequest& request, std::vector<CreatedFile> created)
      : comm_(comm),
        request_(request),
        plan_(request.plan),
        files_(request.files.files),
        places_(request.files.places),
        transfer_(request.transfer),
        created_(std::move(created)) {
    // Without reserved space, a full disk can leave a hole anywhere.
    for (const CreatedFile& file : created_)
      read_back_.emplace_back(transfer_.read_back_all || !file.reserved);
  }

  void run(Scratch& scratch, Manifest& manifest) {
    std::optional<BlockExchange> mover;
    // Opening each file alone first finds most failures while they cannot hang anyone.
    comm_.run_phase("save: open", [&] {
      for (const auto& file : files_)
        direct_.push_back(File::open_existing(request_.folder / file.name));
      // MPI-IO will need descriptors too, and must not run out of them inside a collective call.
      std::vector<File> spare;
      for (std::size_t i = 0; i < 2 * files_.size() + 8 && !files_.empty(); ++i)
        spare.push_back(File::open_to_read(direct_[0].path()));
      mover.emplace(comm_, plan_.layouts, request_.tiles, transfer_.block_bytes, scratch, errors_);
    });
    open_shared();
    comm_.timeout().set_phase("save: write");
    for (int done = 0; const Round& planned : plan_.rounds) {
      const Round round = without_borrowed(planned);
      const auto blocks = mover->blocks_of(round);
      mover->collect(round, blocks);
      write_round(round, blocks);
      if (request_.on_rounds_done) request_.on_rounds_done(++done);
    }
    write_checksums();
    close_shared();
    comm_.agree("save: write", errors_.get());
    comm_.run_phase("save: sync", [&] {
      for (File& file : direct_) file.sync();
    });

    // Other ranks may have written this one's blocks, so they are looked for only now.
    comm_.run_phase("save: read back", [&] { read_back(manifest); });
    if (comm_.is_root()) list_tensors(manifest);
  }

 private:
  /// Keeps the exception being handled, which may have left other ranks inside a collective call.
  void note_failure(std::size_t file, const std::string& diagnosis = {}) {
    const Error failure = current_error({.path = direct_[file].path()});
    const Error error(failure.kind(), failure.cause() + diagnosis, failure.site());
    errors_.attempt([&] { throw Error(error); });
    comm_.timeout().suspect(error);
  }

  /// Makes a collective call even after a failure, since the other ranks will.
  template <class Call>
  void collectively(std::size_t file, Call call, const Watchdog::Probe& trouble) {
    // HDF5 does not always return from a call that fails, so the watchdog looks for a cause itself.
    const auto probe = [&] {
      const std::string cause = trouble();
      if (cause.empty()) return std::string();
      return std::string(Error(ErrorKind::io,
                               cause + "; MPI has trapped the ranks in a collective call",
                               {"save: write", comm_.rank(), direct_[file].path()})
                             .what());
    };
    try {
      comm_.timeout().guard(call, probe);
    } catch (...) {
      note_failure(file);
    }
  }

  void open_shared() {
    for (std::size_t file = 0; file < files_.size(); ++file) {
      collectively(
          file,
          [&] { shared_.emplace_back(comm_.handle(), direct_[file].path(), transfer_.hints); },
          hdf5::open_probe(direct_[file]));
      try {
        comm_.agree("save: open collectively", errors_.get());
      } catch (const Error& error) {
        comm_.timeout().suspect(error);
        close_shared();
        comm_.agree("save: give up");
        throw;
      }
    }
  }

  void close_shared() {
    for (std::size_t file = 0; file < shared_.size(); ++file) {
      hdf5::CloseWatch watch(direct_[file]);
      if (comm_.is_root()) errors_.attempt([&] { watch.mark(); });
      (void)comm_.all(true);
      collectively(file, [&] { shared_[file].close(); }, watch.probe());
      errors_.attempt([&] { watch.unmark(); });
    }
  }

  /// What the system says to this rank's segments; empty if it takes them.
  std::string try_directly(std::size_t file, const std::vector<hdf5::DatasetWrite>& writes) {
    std::vector<hdf5::Segment> in_file;
    for (const auto& [dataset, segments] : writes) {
      const auto start = created_[file].offsets[dataset - files_[file].spec.datasets.data()];
      for (const auto& [offset, bytes] : segments) in_file.push_back({start + offset, bytes});
    }
    return hdf5::try_directly(direct_[file], in_file);
  }

  void write_shared(std::size_t file, const std::vector<hdf5::DatasetWrite>& writes) {
    const auto on_failure = [&] {
      const std::string cause = errors_.get() ? "" : try_directly(file, writes);
      note_failure(file, cause.empty() ? "" : "; " + cause);
    };
    collectively(
        file, [&] { shared_[file].write(writes, on_failure); },
        [&] { return try_directly(file, writes); });
  }

  [[nodiscard]] Round without_borrowed(Round round) const {
    const auto is_borrowed = [&](int tensor) { return !places_[tensor].borrowed.file.empty(); };
    std::erase_if(round.owned, [&](const OwnedBlock& block) { return is_borrowed(block.tensor); });
    std::erase_if(round.lent, [&](const LentBytes& lent) { return is_borrowed(lent.tensor); });
    for (auto& lane : round.lanes) std::erase_if(lane, is_borrowed);
    return round;
  }

  void write_round(const Round& round, const BlockExchange::Blocks& blocks) {
    std::map<std::pair<int, int>, std::vector<hdf5::Segment>> segments;  // By lane and tensor.
    std::vector<Range> touched(files_.size());
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      const OwnedBlock& block = round.owned[i];
      const FileSet::Place& place = places_[block.tensor];
      checksums_.add(block, blocks[i]);
      const auto offset = created_[place.file].offsets[place.dataset] + block.bytes.begin;
      read_back_[place.file].expect(offset, blocks[i]);
      segments[{block.lane, block.tensor}].push_back({block.bytes.begin, blocks[i]});
      Range& range = touched[place.file];
      range = {range.empty() ? offset : std::min(range.begin, offset),
               std::max(range.end, offset + block.bytes.size())};
    }
    for (int lane = 0; lane < std::ssize(round.lanes); ++lane) {
      std::map<int, std::vector<hdf5::DatasetWrite>> writes;  // By file.
      for (const int tensor : round.lanes[lane]) {
        const FileSet::Place& place = places_[tensor];
        writes[place.file].push_back({&files_[place.file].spec.datasets[place.dataset],
                                      std::move(segments[{lane, tensor}])});
      }
      for (const auto& [file, datasets] : writes) write_shared(file, datasets);
    }
    for (std::size_t file = 0; file < files_.size(); ++file) {
      if (touched[file].empty()) continue;
      direct_[file].start_writeback(touched[file].begin, touched[file].size());
    }
  }

  void write_checksums() {
    const auto gathered = checksums_.gather(comm_, plan_);
    for (const auto& file : files_) {
      tables_.emplace_back(comm_.is_root() ? file.spec.datasets.back().shape[0] : 0);
    }
    for (std::size_t tensor = 0; tensor < gathered.size(); ++tensor) {
      if (gathered[tensor].empty()) continue;
      std::ranges::copy(gathered[tensor],
                        &tables_[places_[tensor].file][places_[tensor].first_block]);
    }
    for (std::size_t file = 0; file < files_.size(); ++file) {
      hdf5::DatasetWrite table{&files_[file].spec.datasets.back(), {}};
      if (table.dataset->shape[0] == 0) continue;
      if (comm_.is_root()) {
        table.segments.push_back({0, std::as_bytes(std::span(tables_[file]))});
        read_back_[file].expect(created_[file].offsets.back(), table.segments[0].bytes);
      }
      write_shared(file, {table});
    }
  }

  void read_back(const Manifest& manifest) const {
    try {
      for (std::size_t file = 0; file < files_.size(); ++file) {
        const fs::path& path = direct_[file].path();
        read_back_[file].check(path);
        if (comm_.is_root())
          check_structure(*file_system()->open(path), path, manifest.files.at(files_[file].name));
      }
    } catch (const Error& error) {
      throw Error(ErrorKind::io, error.cause(), error.site());  // No checkpoint is damaged.
    }
  }

  void list_tensors(Manifest& manifest) const {
    for (std::size_t tensor = 0; tensor < plan_.layouts.size(); ++tensor) {
      const TensorFacts& facts = plan_.layouts[tensor].facts;
      const FileSet::Place& place = places_[tensor];
      if (const Borrowed& old = place.borrowed; !old.file.empty()) {
        manifest.tensors.push_back({facts.key, facts.dtype, facts.shape, old.file, old.dataset,
                                    old.offset_bytes, old.digest, facts.is_json});
        manifest.checksum_offsets.push_back(old.checksums_offset);
        continue;
      }
      const auto checksums =
          std::span(tables_[place.file])
              .subspan(place.first_block, block_count(facts.bytes(), transfer_.block_bytes));
      manifest.tensors.push_back({facts.key, facts.dtype, facts.shape, files_[place.file].name,
                                  place.path, created_[place.file].offsets[place.dataset],
                                  digest_of(checksums), facts.is_json});
      manifest.checksum_offsets.push_back(created_[place.file].offsets.back() +
                                          8 * place.first_block);
    }
  }

  Comm& comm_;
  const WriteRequest& request_;
  const SavePlan& plan_;
  const std::vector<FileSet::Member>& files_;
  const std::vector<FileSet::Place>& places_;
  const Transfer& transfer_;
  std::vector<CreatedFile> created_;

  std::vector<File> direct_;
  std::vector<hdf5::SharedFile> shared_;
  std::vector<ReadBack> read_back_;
  BlockChecksums checksums_;
  std::vector<std::vector<std::uint64_t>> tables_;
  FirstError errors_;
};

}  // namespace

void write_tensors(Comm& comm, const WriteRequest& request, Scratch& scratch, Manifest& manifest) {
  auto created = wire::unpack<std::vector<CreatedFile>>(comm.from_root("save: lay out", [&] {
    return wire::pack(create_files(request.files, request.folder, request.transfer, manifest));
  }));
  Writer(comm, request, std::move(created)).run(scratch, manifest);
}

}  // namespace shardkeep
