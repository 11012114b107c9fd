#include "engine/restore.hpp"

#include <fmt/ranges.h>

#include <ranges>

namespace shardkeep {
namespace {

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

std::string load_fingerprint(const Load& load) {
  return fmt::format("strict {}, leave out {}, skip {}, cast {}, rename {}", load.strict,
                     load.leave_out, load.skip, load.cast, load.rename | std::views::keys);
}

Restored restore_state(Comm& comm, const std::shared_ptr<BlockSource>& version, const State& state,
                       const Selection& selection, Scratch& scratch) {
  BlockSource& source = *version;
  const VersionInfo& stored = source.info();
  HeldComponents held(comm, lazy_members(state));
  held.exclude_reads();
  scratch.release();  // What a save has left there would add to the memory for reading ahead.
  Walked walked;
  comm.run_phase("restore: declare", [&] {
    walked = walk_to_restore(state, comm.rank(), comm.size(), stored, selection);
  });
  Agreement agreement = agree_on_state(comm, walked, Direction::restore);
  Matching matching = match(agreement, stored, selection);
  const std::vector<int>& sources = matching.sources;

  LocalTiles tiles;
  FirstError errors;
  std::optional<BlockExchange> exchange;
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
    exchange.emplace(comm, agreement.layouts, tiles, Direction::restore, stored.block_bytes,
                     scratch, errors);
  });
  const auto rounds =
      plan_rounds(comm, agreement.layouts, Direction::restore, stored.block_bytes, scratch);
  // Rank 0 reads the checksums for all: they are 8 bytes a block.
  const auto checksums =
      comm.from_root("restore: read checksums", [&] { return source.checksums(sources); });

  std::vector<BlockReader::Block> owned;
  for (const Round& round : rounds) {
    for (const OwnedBlock& block : round.owned)
      owned.push_back({sources[block.tensor], block.bytes, checksums[block.tensor]});
  }
  std::optional<BlockReader> reader;
  const auto read = [&](std::span<std::byte> out) {
    errors.attempt([&] {
      if (!reader || reader->done()) reader.emplace(source, owned, scratch.budget_bytes() / 4);
      reader->read_next(out);
    });
    comm.timeout().note_progress();
  };

  // A fallback overwrites a failed attempt. Where it might not, all is checked before any is
  // loaded.
  if (selection.may_fall_back && may_load_less(agreement, selection)) {
    for (const auto& block : owned) read(exchange->spare_block().first(block.bytes.size()));
    comm.agree("restore: check", errors.get());
  }
  if (selection.before_loading) selection.before_loading();
  try {
    for (const Round& round : rounds) {
      const auto blocks = exchange->blocks_of(round);
      for (const auto block : blocks) read(block);
      exchange->scatter(round, blocks);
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
