// What every BlockSink and BlockSource promises. A new one joins by a row in a table here.
#include <shardkeep/formats.hpp>

#include "base/hash.hpp"
#include "formats/safetensors.hpp"
#include "layout/plan.hpp"
#include "store/folder/direct_sink.hpp"
#include "store/folder/folder_tier.hpp"
#include "store/hdf5/collective_sink.hpp"
#include "store/local/host_slots.hpp"
#include "store/s3/remote_run.hpp"
#include "support/job.hpp"

namespace test {
namespace {

using Bytes = std::vector<std::byte>;

Bytes contents_of(const std::string& name, std::int64_t size) {
  Bytes bytes(size);
  std::uint32_t state = sk::checksum(name);
  for (auto& byte : bytes) byte = static_cast<std::byte>((state = state * 69069 + 1) >> 24);
  return bytes;
}

sk::Checksums checksums_of(std::span<const std::byte> bytes, std::int64_t block_bytes) {
  sk::Checksums table;
  for (std::int64_t at = 0; at < std::ssize(bytes); at += block_bytes)
    table.push_back(sk::checksum(bytes.subspan(at, std::min(block_bytes, std::ssize(bytes) - at))));
  return table;
}

/// Each tensor must have the contents of its name, but for `twin`, which has those of `odd`.
void require_source_contract(sk::BlockSource& source, std::size_t tensors, bool has_checksums) {
  const sk::VersionInfo& info = source.info();
  REQUIRE(info.tensors.size() == tensors);
  REQUIRE(std::ranges::is_sorted(info.tensors, {}, &sk::TensorInfo::key));
  for (int tensor = 0; const sk::TensorInfo& stored : info.tensors) {
    CAPTURE(stored.key.text());
    const Bytes wanted =
        contents_of(stored.key.name == "twin" ? "odd" : stored.key.name, stored.bytes());
    const auto tables = source.checksums(std::array{-1, tensor});
    REQUIRE(tables.at(0).empty());
    REQUIRE(tables.at(1) ==
            (has_checksums ? checksums_of(wanted, info.block_bytes) : sk::Checksums()));
    REQUIRE(source.site_of(tensor).tensor == stored.key.text());

    auto blocks = sk::BlockReader::blocks_in(source, tensor, {0, stored.bytes()}, tables[1]);
    for (const char* order : {"forwards", "backwards"}) {
      CAPTURE(order);
      Bytes found(wanted.size());
      for (sk::BlockReader reader(source, blocks); !reader.done();) {
        const sk::Range next = reader.next_bytes();
        reader.read_next(std::span(found).subspan(next.begin, next.size()));
      }
      REQUIRE((found == wanted));
      std::ranges::reverse(blocks);
    }
    if (!blocks.empty()) {
      const sk::Checksums wrong(blocks.size(), 1);
      blocks[0].checksums = wrong;
      Bytes out(blocks[0].bytes.size());
      require_error(sk::ErrorKind::damaged, {stored.key.text(), "checksum"},
                    [&] { sk::BlockReader(source, blocks).read_next(out); });
    }
    sk::Blob& blob = source.open(tensor++);
    Bytes two(2);
    require_error(sk::ErrorKind::damaged, {}, [&] { blob.read(blob.size() - 1, two); });
  }
}

using MakeSink = std::unique_ptr<sk::BlockSink> (*)(sk::Comm&, const sk::Draft&);

/// Three files, of which one is large enough for direct I/O and one has no bytes.
struct SinkJob {
  SinkJob() {
    for (const auto& [component, name, size] : {std::tuple{"a", "empty", 0},
                                                {"a", "large", 9 << 20},
                                                {"a", "odd", (1 << 20) + 77},
                                                {"a", "twin", (1 << 20) + 77},
                                                {"b", "none", 0},
                                                {"c", "one", 1},
                                                {"c", "small", 5000}}) {
      sk::TensorFacts& facts = layouts.emplace_back().facts;
      facts.key = {component, name};
      facts.dtype = sk::DType::uint8;
      facts.shape = {size};
    }
    transfer.block_bytes = 256 << 10;
  }

  sk::Located write(MakeSink make, const fs::path& folder, int writers, int turn) {
    on_rank_0([&] { fs::create_directories(folder); });
    sk::Manifest manifest;
    manifest.id = sk::random_id();
    manifest.block_bytes = transfer.block_bytes;
    const sk::FileMap map(layouts, twins, transfer.block_bytes, comm.size(), {});
    sk::hdf5::GatePass pass = sk::hdf5::pass_gate(comm);
    give_blocks(make(comm, {layouts, twins, map, folder, manifest, transfer, memory, pass}).get(),
                writers, turn);
    return {folder, {}, comm.broadcast(std::move(manifest))};
  }

  /// Block number N goes to the rank `N / turn`, round the first `writers`, in rounds of 7.
  void give_blocks(sk::BlockSink* sink, int writers, int turn) {
    std::vector<sk::Buffer> buffers(layouts.size());
    std::vector<sk::Checksums> checksums(layouts.size());
    for (int tensor = 0, number = 0; tensor < std::ssize(layouts); ++tensor) {
      const sk::TensorFacts& facts = layouts[tensor].facts;
      if (facts.bytes() > 0) REQUIRE(sink->wants(tensor) == (twins[tensor] < 0));
      if (!sink->wants(tensor)) continue;
      const auto lead = sink->alignment_of(tensor).value_or(3);
      const auto bytes = buffers[tensor].get(lead + facts.bytes()).subspan(lead);
      std::ranges::copy(contents_of(facts.key.name, facts.bytes()), bytes.begin());
      checksums[tensor] = checksums_of(bytes, transfer.block_bytes);
      std::vector<sk::BlockSink::Block> round;
      for (std::int64_t at = 0; at < facts.bytes(); at += transfer.block_bytes) {
        const auto block = bytes.subspan(at, std::min(transfer.block_bytes, facts.bytes() - at));
        if (number++ / turn % writers == comm.rank())
          round.push_back({tensor, at, block, sk::checksum(block)});
        if (number % 7 == 0 || at + std::ssize(block) == facts.bytes())
          sink->write(std::exchange(round, {}));
      }
    }
    sink->flush();
    sink->finish(comm.is_root() ? checksums : std::vector<sk::Checksums>());
  }

  sk::Comm comm{MPI_COMM_WORLD, 60};
  TempRun run;
  std::vector<sk::TensorLayout> layouts;
  std::vector<int> twins{-1, -1, -1, 2, -1, -1, -1};
  sk::Transfer transfer;
  sk::SinkMemory memory{
      {.kind = sk::FileSystemKind::local_disk, .name = "", .direct_writes = true}};
};

const std::map<std::string, MakeSink> sinks{{"collective", sk::collective_sink},
                                            {"direct", sk::direct_sink}};

TEST_CASE_METHOD(SinkJob, "a sink stores each block, whichever rank gives it", "[stores]") {
  for (const auto& [name, make] : sinks) {
    for (const auto& [writers, turn] : {std::pair{comm.size(), 1}, {comm.size(), 5}, {1, 1}}) {
      CAPTURE(name, writers, turn);
      sk::FolderSource source(
          write(make, run / sk::Json{name, writers, turn}.dump(), writers, turn));
      for (const auto& [file, facts] : source.info().files) source.check_file(file);
      if (comm.rank() == comm.size() - 1) require_source_contract(source, layouts.size(), true);
      idle_barrier();
      on_rank_0([&] { fs::remove_all(run); });
    }
  }
}

TEST_CASE_METHOD(SinkJob, "slots store each block, whichever rank gives it", "[stores]") {
  struct Sealing : sk::SlotSink {
    using SlotSink::seal, SlotSink::SlotSink;
    sk::Committed commit(const sk::SaveCost&) override { return {}; }
  };
  const sk::Catalog catalog(run.parent_path());
  // With a copy on every host, rank 0 can read all by itself.
  sk::HostSlots tier(comm, run.string() + std::to_string(comm.rank()), comm.size(), &catalog,
                     sk::Log());
  sk::Description description;
  description.manifest.block_bytes = transfer.block_bytes;
  description.list_tensors(layouts, twins);
  for (const auto& [writers, turn] : {std::pair{comm.size(), 1}, {comm.size(), 5}, {1, 1}}) {
    CAPTURE(writers, turn);
    const sk::LocalLabel label{.id = from_rank_0(sk::random_id()), .ranks = comm.size()};
    Sealing sink(comm, tier.reserve(comm, 11 << 20), sk::seal_bytes, description);
    give_blocks(&sink, writers, turn);
    sink.seal(label);
    tier.note_sealed(label.id);
    const auto source = tier.open(comm, label, true);
    REQUIRE(source->least_copies() == comm.size());
    on_rank_0([&] { require_source_contract(*source, layouts.size(), true); });
  }
}

TEST_CASE_METHOD(SinkJob,
                 "a sink that cannot make its files fails on all ranks, and the next works",
                 "[stores]") {
  for (const auto& [name, make] : sinks) {
    on_rank_0([&] { fs::create_directories(run / name / "c.h5"); });
    require_shared_error(sk::ErrorKind::io, {"c.h5"}, [&] { write(make, run / name, 1, 1); });
    REQUIRE(write(make, run / (name + "-again"), 1, 1).manifest.tensors.size() == layouts.size());
  }
}

TEST_CASE_METHOD(SinkJob, "the sinks make the same files, but for the version's id", "[stores]") {
  const auto file_of = [&](const std::string& name) {
    const sk::Located version = write(sinks.at(name), run / name, comm.size(), 2);
    std::string text = text_of(version.folder / "a.h5");
    return text.erase(text.find(version.manifest.id), version.manifest.id.size());
  };
  REQUIRE((file_of("collective") == file_of("direct")));
}

/// A run with one version of two tensors.
struct SourceRun {
  SourceRun() {
    sk::State state;
    state.add("model", [&](sk::Entries& entries) {
      for (auto& [name, bytes] : tensors)
        entries.tensor({name},
                       sk::host_tensor(bytes.data(), sk::DType::uint8, {std::ssize(bytes)}));
    });
    sk::Checkpointer(MPI_COMM_SELF, run).save(state, 1);
  }

  [[nodiscard]] static std::shared_ptr<sk::BlockSource> open(const std::string& address) {
    sk::Comm alone(MPI_COMM_SELF, 60);
    return sk::FolderTier(sk::paths_of_run(address, {})).open(alone, {});
  }

  std::map<std::string, Bytes> tensors{{"large", contents_of("large", (9 << 20) + 5)},
                                       {"small", contents_of("small", 100)}};
  TempFolder folder;
  fs::path run = folder.path() / "run";
};

TEST_CASE_METHOD(SourceRun, "a folder and safetensors give their blocks", "[stores]") {
  require_source_contract(*open(run), 2, true);
  sk::export_version(sk::Run(run), "", folder.path() / "x.safetensors");
  require_source_contract(*sk::open_safetensors(folder.path() / "x.safetensors"), 2, false);
}

// store/s3/test_commands.py runs it, beside a server.
TEST_CASE_METHOD(SourceRun, "a bucket gives its blocks", "[.][bucket]") {
  const char* address = secure_getenv("TEST_BUCKET");
  REQUIRE(address != nullptr);
  sk::Run(run).push(address);
  require_source_contract(*open(address), 2, true);
}

TEST_CASE_METHOD(SourceRun, "each block comes from the first source that has it whole",
                 "[stores]") {
  const fs::path copy = folder.path() / "copy";
  fs::copy(run, copy, fs::copy_options::recursive);
  const auto source = open(run);
  const auto start = source->info().tensors[0].offset_bytes;
  flip_bit(run / "versions/v00000001/model.h5", start);
  flip_bit(copy / "versions/v00000001/model.h5", start + (2 << 20));
  source->stack_on(open(copy));

  const auto table = source->checksums(std::array{0})[0];
  Bytes found(3 << 20);
  const auto blocks = sk::BlockReader::blocks_in(*source, 0, {0, std::ssize(found)}, table);
  const auto read = [&] {
    for (sk::BlockReader reader(*source, blocks); !reader.done();)
      reader.read_next(std::span(found).subspan(reader.next_bytes().begin, 1 << 20));
  };
  read();
  REQUIRE(std::ranges::equal(found, std::span(tensors["large"]).first(found.size())));
  REQUIRE(source->bridged_damage().has_value());
  flip_bit(copy / "versions/v00000001/model.h5", start + 1);
  require_error(sk::ErrorKind::damaged, {"copy/versions"}, read);
}

}  // namespace
}  // namespace test
