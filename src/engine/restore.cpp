#include "engine/restore.hpp"

#include <fmt/ranges.h>

#include <ranges>

#include "state/aliases.hpp"
#include "state/drift.hpp"
#include "state/fitting.hpp"
#include "state/other_ranks.hpp"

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

bool have_same_bytes(BlockSource& source, const TensorInfo& one, const TensorInfo& other) {
  const auto reader_of = [&](const TensorInfo& tensor) {
    const auto index = static_cast<int>(&tensor - source.info().tensors.data());
    return BlockReader(source, BlockReader::blocks_in(source, index, {0, tensor.bytes()}, {}),
                       8 << 20);
  };
  std::vector<std::byte> ours;
  std::vector<std::byte> theirs;
  for (BlockReader first = reader_of(one), second = reader_of(other); !first.done();) {
    ours.resize(first.next_bytes().size());
    theirs.resize(ours.size());
    first.read_next(ours);
    second.read_next(theirs);
    if (ours != theirs) return false;
    ProgressListener::note();
  }
  return true;
}

/// Collective. `match` compares tied tensors by their digests, which another format lacks.
void compare_ties_without_digests(Comm& comm, BlockSource& source, const Agreement& agreement) {
  std::vector<std::pair<const TensorInfo*, const TensorInfo*>> ties;
  for (const TensorLayout& layout : agreement.layouts) {
    const TensorFacts& facts = layout.facts;
    if (facts.tied_to.empty()) continue;
    const TensorInfo* one = source.info().find(facts.key);
    const TensorInfo* other = source.info().find({facts.key.component, facts.tied_to});
    if (one != nullptr && other != nullptr && one->digest == 0 && one->bytes() == other->bytes())
      ties.emplace_back(one, other);
  }
  if (ties.empty()) return;
  comm.on_root("restore: compare tied tensors", [&] {
    for (const auto [one, other] : ties) {
      if (have_same_bytes(source, *one, *other)) continue;
      fail(ErrorKind::mismatch,
           "{} shares its memory with {}, and they are stored with different contents; nothing was "
           "loaded",
           one->key.text(), other->key.name);
    }
  });
}

/// Collective. What the objects of all ranks have found.
Findings unite(Comm& comm, Findings mine) {
  if (comm.all(mine.missing.empty() && mine.unexpected.empty())) return {};
  std::ranges::sort(mine.missing);
  std::ranges::sort(mine.unexpected);
  return {comm.unite(std::move(mine.missing)), comm.unite(std::move(mine.unexpected))};
}

using RowOrders = std::map<TensorKey, std::shared_ptr<const RowOrder>>;

RowOrders row_orders(const Walked& walked) {
  RowOrders orders;
  for (const Declared& tensor : walked.tensors) {
    if (tensor.claim.own_rows) orders[tensor.claim.facts.key] = tensor.claim.own_rows;
  }
  return orders;
}

/// Collective. The tensors whose ids are no longer those that have placed their rows.
std::vector<TensorKey> with_other_ids(Comm& comm, const BlockSource& source, const State& state,
                                      const Selection& selection, const RowOrders& placed) {
  std::vector<TensorKey> keys;
  comm.run_phase("restore: check ids", [&] {
    const auto own = with_own_values(source.info(), comm.rank(), comm.size());
    const Walked now =
        walk_to_restore(state, comm.rank(), comm.size(), own ? *own : source.info(), selection, {});
    for (const auto& [key, order] : row_orders(now)) {
      const auto before = placed.find(key);
      if (before != placed.end() && before->second->digest() != order->digest())
        keys.push_back(key);
    }
  });
  return comm.unite(std::move(keys));
}

Error after_loading(const Error& error) {
  constexpr std::string_view caution = "; the tensors' contents are now unspecified";
  if (error.cause().ends_with(caution)) return error;
  return {error.kind(), fmt::format("{}{}", error.cause(), caution), error.site()};
}

struct Pass {
  Restored restored;
  std::optional<RowOrders> placed;  ///< All ranks have this if any has rows by id.
};

Pass load_once(Comm& comm, const std::shared_ptr<BlockSource>& version, const State& state,
               const Selection& selection, Scratch& scratch) {
  BlockSource& source = *version;
  const auto own = with_own_values(source.info(), comm.rank(), comm.size());
  const VersionInfo& stored = own ? *own : source.info();
  HeldComponents held(comm, lazy_members(state));
  held.exclude_reads();
  scratch.release();  // What a save has left there would add to the memory for reading ahead.
  Walked walked;
  Agreement agreement;
  const auto declare = [&](const OtherRanks& known) {
    walked = {};
    comm.run_phase("restore: declare", [&] {
      walked = walk_to_restore(state, comm.rank(), comm.size(), stored, selection, known);
    });
    agreement = agree_on_state(comm, walked, Direction::restore);
  };
  declare({});
  const OtherRanks others = other_ranks(agreement, walked, stored, comm.rank(), comm.size());
  if (others.needs_second_walk) declare(others);
  std::optional<RowOrders> placed;
  if (std::ranges::any_of(agreement.layouts, &TensorLayout::is_by_id)) placed = row_orders(walked);
  walked.findings->is_as_saved = others.is_as_saved;
  Matching matching = match(agreement, stored, selection);
  std::vector<int>& sources = matching.sources;
  compare_ties_without_digests(comm, source, agreement);
  fit_to_tiles(comm, walked.tensors, agreement.layouts);
  load_own_copies(agreement, walked.tensors, sources, stored, selection.load, comm.rank());
  const OverlapGuard overlaps(
      walked.tensors, [&](const TensorKey& key) { return sources[agreement.index_of(key)] >= 0; });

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

  source.expect(comm, rounds, sources);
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
    for (int number = 0; const Round& round : rounds) {
      source.start_round(comm, number++);
      for (const auto& block : round.owned) read(exchange->spare_block().first(block.bytes.size()));
    }
    comm.agree("restore: check", errors.get());
  }
  if (selection.before_loading) selection.before_loading();
  try {
    for (int number = 0; const Round& round : rounds) {
      source.start_round(comm, number++);
      const auto blocks = exchange->blocks_of(round);
      for (const auto block : blocks) read(block);
      exchange->scatter(round, blocks);
    }
    exchange->finish();
    comm.agree("restore: read", errors.get());
    comm.run_phase("restore: check shared memory", [&] { overlaps.check(); });
    comm.run_phase("restore: load values", [&] {
      for (const auto& action : walked.actions) action();
    });
    add_findings(unite(comm, *walked.findings), selection.load, matching.result);
  } catch (const Error& error) {
    throw after_loading(error);
  }
  for (const std::string& note : walked.findings->notes) {
    if (selection.tell) selection.tell(note);
  }
  return {std::move(matching.result), std::move(placed)};
}

}  // namespace

std::string load_fingerprint(const Load& load) {
  return fmt::format("strict {}, leave out {}, skip {}, cast {}, rename {}, lowest rank {}",
                     load.strict, load.leave_out, load.skip, load.cast,
                     load.rename | std::views::keys, load.lowest_rank);
}

Restored restore_state(Comm& comm, const std::shared_ptr<BlockSource>& version, const State& state,
                       const Selection& selection, Scratch& scratch) {
  Pass pass = load_once(comm, version, state, selection, scratch);
  if (!pass.placed) return std::move(pass.restored);
  try {
    const auto moved = [&] {
      return with_other_ids(comm, *version, state, selection, pass.placed.value_or(RowOrders()));
    };
    if (moved().empty()) return std::move(pass.restored);
    Selection again = selection;
    again.before_loading = {};
    again.tell = {};
    pass = load_once(comm, version, state, again, scratch);
    if (const auto keys = moved(); !keys.empty()) {
      throw Error(ErrorKind::mismatch, "its ids change each time that the state is loaded",
                  {.tensor = keys.front().text()});
    }
  } catch (const Error& error) {
    throw after_loading({error.kind(),
                         "the restore has also loaded the ids of rows, and then " + error.cause(),
                         error.site()});
  }
  return std::move(pass.restored);
}

}  // namespace shardkeep
