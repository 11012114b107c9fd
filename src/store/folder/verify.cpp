#include "store/folder/verify.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "catalog/snapshots.hpp"

namespace shardkeep {
namespace {

std::int64_t total_bytes(const VersionInfo& version) {
  std::int64_t total = 0;
  for (const TensorInfo& tensor : version.tensors) {
    total = std::min(total + tensor.bytes(), std::int64_t{1} << 62);
  }
  return total;
}

Damage damage_of(const Error& error) {
  return {error.site().path, error.site().tensor, error.cause()};
}

/// The history's seal also covers what was logged after the current version's commit.
std::optional<Damage> damage_to_stats(const Located& version, const History& history) {
  const Manifest& manifest = version.manifest;
  const RunPaths home = stats_home(version);
  const bool is_in_run = home.root() != version.folder;
  const bool is_there = home.storage()->has_file(home.stats());
  const bool is_current = is_in_run && manifest.id == history.current_id;
  const auto seal = is_current && history.stats ? history.stats : manifest.stats;
  // A version's folder that was copied alone has no stats, and a bucket gets abandoned ones late.
  const bool needs_none =
      is_in_run ? home.storage()->is_remote() && history.abandoned.contains(manifest.version)
                : !is_there && version.folder.parent_path().filename() != "snapshots";
  if (!seal || needs_none) return std::nullopt;
  if (divide_stats(home, manifest.version, manifest.abandoned, seal, nullptr).seal_holds)
    return std::nullopt;
  return Damage{home.stats(), "",
                fmt::format("{}; a restore does not need it",
                            is_there ? "lines were changed or lost after they were saved"
                                     : "the file is missing")};
}

struct TensorPart {
  int tensor = 0;
  Range bytes;
  std::int64_t bytes_before = 0;  ///< Of the tensors before it.
};

/// The blocks that start in a range of all the tensors' bytes, end to end.
std::vector<TensorPart> parts_in(const Manifest& manifest, Range range) {
  std::vector<TensorPart> parts;
  std::int64_t start = 0;
  for (int tensor = 0; tensor < std::ssize(manifest.tensors) && start < range.end; ++tensor) {
    const auto bytes = manifest.tensors[tensor].bytes();
    const Range wanted{
        round_up(std::max<std::int64_t>(range.begin - start, 0), manifest.block_bytes),
        std::min(bytes, range.end - start)};
    if (!wanted.empty()) parts.push_back({tensor, wanted, start});
    start += bytes;
  }
  return parts;
}

/// Reads them in one go, so that reads stay in flight from one tensor to the next. `on_read` hears
/// how far into all the tensors' bytes it has come.
void check_parts(FolderSource& source, std::span<const TensorPart> parts,
                 const std::function<void(std::int64_t)>& on_read) {
  std::vector<int> tensors;
  for (const TensorPart& part : parts) tensors.push_back(part.tensor);
  const auto checksums = source.checksums(tensors);
  std::vector<BlockReader::Block> blocks;
  std::vector<std::int64_t> ends;
  for (std::size_t i = 0; const auto& [tensor, bytes, bytes_before] : parts) {
    for (const auto& block : BlockReader::blocks_in(source, tensor, bytes, checksums[i++])) {
      blocks.push_back(block);
      ends.push_back(bytes_before + block.bytes.end);
    }
  }
  Buffer memory;
  BlockReader reader(source, std::move(blocks));
  for (const auto end : ends) {
    reader.read_next(memory.get(source.info().block_bytes).first(reader.next_bytes().size()));
    on_read(end);
  }
}

}  // namespace

std::optional<Located> locate_to_verify(const RunPaths& run, const std::string& selector,
                                        std::vector<Damage>& damage) {
  const Catalog catalog(run);
  if (const auto& problem = catalog.history_problem()) damage.push_back(damage_of(*problem));
  try {
    Located version = require(run, selector);
    // A second look, since a switch may have been moving the lines.
    if (damage_to_stats(version, catalog.history())) {
      if (auto found = damage_to_stats(version, Catalog(run).history())) damage.push_back(*found);
    }
    return version;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    damage.push_back(damage_of(error));
    return std::nullopt;
  }
}

std::vector<Damage> find_damage(FolderSource& source, Share share, const Progress& progress) {
  const Manifest& manifest = source.info();
  std::vector<Damage> damage;
  const auto note_damage = [&](const ErrorSite& site, const auto& check) {
    try {
      at_site(site, check);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      damage.push_back(damage_of(error));
    }
  };
  int number = 0;
  for (const auto& [name, file] : manifest.files) {
    if (number++ % share.count != share.index) continue;
    note_damage({.path = source.folder() / name}, [&] { source.check_file(name); });
  }

  const auto total = total_bytes(manifest);
  const auto each = total / share.count + 1;
  const Range mine{std::min(total, each * share.index), std::min(total, each * (share.index + 1))};
  const auto parts = parts_in(manifest, mine);
  std::int64_t done = 0;
  const auto check = [&](std::span<const TensorPart> some) {
    check_parts(source, some, [&](std::int64_t end) {
      done = std::max(done, std::min(end, mine.end) - mine.begin);
      if (progress) progress(done, mine.size());
    });
  };
  try {
    check(parts);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    // One tensor at a time is slower, and finds all that are damaged.
    for (const TensorPart& part : parts)
      note_damage(source.site_of(part.tensor), [&] { check({&part, 1}); });
  }
  if (progress) progress(mine.size(), mine.size());
  return damage;
}

std::vector<Damage> find_damage_in(const fs::path& folder, const Manifest& manifest,
                                   const std::set<std::string>& files, Share share) {
  FolderSource source({folder, {}, only_files(manifest, files)});
  return find_damage(source, share, {});
}

void require_whole(const fs::path& folder, const Manifest& manifest,
                   const std::set<std::string>& files, Share share) {
  const auto damage = find_damage_in(folder, manifest, files, share);
  if (damage.empty()) return;
  throw Error(ErrorKind::damaged, damage[0].cause,
              {.path = damage[0].path, .tensor = damage[0].tensor});
}

void require_stored_whole(const Located& version, Share share) {
  std::set<std::string> files;
  for (const auto& [name, file] : version.manifest.files) {
    files.insert(name);
    // The check itself says what is wrong with a file that cannot be opened.
    FirstError().attempt([&] { File::open_to_read(version.folder / name).forget_cached(); });
  }
  require_whole(version.folder, version.manifest, files, share);
}

void verify_survivor(const Located& version, Share share) {
  try {
    require_stored_whole(version, share);
  } catch (const Error& error) {
    throw Error(error.kind(),
                fmt::format("{}; no version is pruned, since none would be left to fall back on",
                            error.cause()),
                error.site());
  }
}

std::vector<Version> verify_and_prune(Pruner& pruner, const Keep& keep) {
  if (const auto survivor = pruner.unverified_survivor(keep)) {
    verify_survivor(*survivor, {});
    pruner.note_whole(survivor->manifest);
  }
  return pruner.prune(keep);
}

Verification verification_of(const VersionInfo& version, std::vector<Damage> damage) {
  const auto place = [](const Damage& one) { return std::tie(one.path, one.tensor); };
  std::ranges::stable_sort(damage, {}, place);
  damage.erase(std::ranges::unique(damage, {}, place).begin(), damage.end());
  return {version.version, std::ssize(version.tensors), total_bytes(version), std::move(damage)};
}

}  // namespace shardkeep
