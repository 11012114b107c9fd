#include "engine/restore.hpp"

#include <fmt/ranges.h>

#include <ranges>

#include "base/wire.hpp"

namespace shardkeep {
namespace {

using Checksums = std::vector<std::vector<std::uint64_t>>;

/// Rank 0 reads the checksums for all: they are 8 bytes a block.
Checksums share_checksums(Comm& comm, BlockSource& source, const std::vector<int>& sources) {
  return wire::unpack<Checksums>(comm.from_root("restore: read checksums", [&] {
    Checksums tables(sources.size());
    source.expect_checksums(sources);
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (sources[i] < 0) continue;
      try {
        tables[i] = source.checksums(sources[i]);
      } catch (...) {
        throw current_error(source.site_of(sources[i]));
      }
    }
    return wire::pack(tables);
  }));
}

/// Whether another version might leave some of the tensors unloaded that this one would fill.
bool may_load_less(const Agreement& agreement, const Selection& selection) {
  return !selection.load.strict || selection.others == OtherComponents::carried ||
         std::ranges::any_of(agreement.layouts, [&](const TensorLayout& layout) {
           const TensorKey& key = layout.facts.key;
           return !layout.facts.is_json &&
                  agreement.annotations.contains(
                      {Annotation::Kind::resizable, {key.component, key.name}});
         });
}

}  // namespace

std::shared_ptr<FolderSource> share_version(Comm& comm, std::string_view phase,
                                            const std::function<std::optional<Located>()>& find,
                                            std::string_view fingerprint,
                                            const StoragePtr& storage) {
  std::optional<Located> located;
  const std::string packed = comm.from_root(
      phase,
      [&] {
        located = find();
        if (!located) return std::string();
        return wire::pack(
            (storage->is_remote() ? located->folder : fs::absolute(located->folder)).string(),
            located->text);
      },
      fingerprint);
  if (packed.empty()) return nullptr;
  const auto [folder, text] = wire::unpack<std::pair<std::string, std::string>>(packed);
  return std::make_shared<FolderSource>(
      folder, located ? std::move(located->manifest) : parse_manifest(text), storage);
}

std::string load_fingerprint(const Load& load) {
  return fmt::format("strict {}, leave out {}, skip {}, cast {}, rename {}", load.strict,
                     load.leave_out, load.skip, load.cast, load.rename | std::views::keys);
}

Restored restore_state(Comm& comm, const std::shared_ptr<BlockSource>& version, const State& state,
                       const Selection& selection, Scratch& scratch) {
  BlockSource& source = *version;
  const VersionInfo& stored = source.info();
  const PausedComponents paused(comm, lazy_members(state));
  Walked walked;
  comm.run_phase("restore: declare", [&] {
    walked = walk_to_restore(state, comm.rank(), comm.size(), stored, selection);
  });
  Agreement agreement = agree_on_state(comm, walked, Direction::restore);
  Matching matching = match(agreement, stored, selection);
  const std::vector<int>& sources = matching.sources;

  LocalTiles tiles;
  std::vector<Round> rounds;
  FirstError errors;
  std::optional<BlockExchange> mover;
  comm.run_phase("restore: open", [&] {
    tiles = LocalTiles(agreement.layouts, walked.tensors, comm.rank());
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (sources[i] < 0) {
        agreement.layouts[i].tilings.clear();
      } else {
        source.open(sources[i]);
      }
    }
    for (const auto& [member, with_optimizer] : walked.lazy) {
      walked.actions.insert(
          walked.actions.begin(),
          member.component->prepare(version, member.name,
                                    {.warm_start = selection.warm_start,
                                     .with_optimizer = with_optimizer,
                                     .check = selection.may_fall_back && !source.is_remote()}));
    }
    rounds = plan_rounds(agreement.layouts,
                         {Direction::restore, comm.rank(), comm.size(), stored.block_bytes,
                          scratch.round_bytes(stored.block_bytes)});
    mover.emplace(comm, agreement.layouts, tiles, stored.block_bytes, scratch, errors);
  });
  const Checksums checksums = share_checksums(comm, source, sources);

  const auto read = [&](const OwnedBlock& block, std::span<std::byte> out) {
    const int tensor = sources[block.tensor];
    errors.attempt(
        [&] { source.read_block(tensor, block.bytes.begin, out, checksums[block.tensor]); },
        [&] { return source.site_of(tensor); });
    comm.timeout().note_progress();
  };

  const auto expect = [&](const Round& round) {
    if (!source.is_remote()) return;
    std::vector<BlockSource::Wanted> blocks;
    blocks.reserve(round.owned.size());
    for (const OwnedBlock& block : round.owned)
      blocks.push_back({sources[block.tensor], block.bytes});
    const ProgressListener listener([&] { comm.timeout().note_progress(); });
    errors.attempt([&] { source.expect(blocks); });
  };

  // A fallback overwrites a failed attempt. Where it might not, all is checked before any is
  // loaded.
  if (selection.may_fall_back && may_load_less(agreement, selection)) {
    for (const Round& round : rounds) {
      expect(round);
      for (const OwnedBlock& block : round.owned)
        read(block, mover->spare_block().first(block.bytes.size()));
    }
    comm.agree("restore: check", errors.get());
  }
  if (selection.before_loading) selection.before_loading();
  try {
    for (const Round& round : rounds) {
      expect(round);
      const auto blocks = mover->blocks_of(round);
      for (std::size_t i = 0; i < blocks.size(); ++i) read(round.owned[i], blocks[i]);
      mover->distribute(round, blocks);
    }
    comm.agree("restore: read", errors.get());
    comm.run_phase("restore: load values", [&] {
      for (const auto& action : walked.actions) action();
    });
  } catch (const Error& error) {
    throw Error(error.kind(), error.cause() + "; the tensors' contents are now unspecified",
                error.site());
  }
  return std::move(matching.result);
}

}  // namespace shardkeep
