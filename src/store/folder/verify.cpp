#include "store/folder/verify.hpp"

#include <algorithm>

#include "base/error.hpp"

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

}  // namespace

std::optional<Located> locate_to_verify(const RunPaths& run, const std::string& selector,
                                        std::vector<Damage>& damage) {
  if (const auto problem = Catalog(run).history_problem()) damage.push_back(damage_of(*problem));
  try {
    return require(run, selector);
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

  // A share has the blocks that start in its range of all the tensors' bytes, end to end.
  const auto total = total_bytes(manifest);
  const auto each = total / share.count + 1;
  const Range mine{std::min(total, each * share.index), std::min(total, each * (share.index + 1))};
  const auto block_bytes = manifest.block_bytes;
  std::vector<std::byte> block(block_bytes);
  std::int64_t start = 0;
  for (int tensor = 0; tensor < std::ssize(manifest.tensors) && start < mine.end; ++tensor) {
    const auto bytes = manifest.tensors[tensor].bytes();
    const auto first =
        (std::max<std::int64_t>(mine.begin - start, 0) + block_bytes - 1) / block_bytes;
    const Range wanted{first * block_bytes, std::min(bytes, mine.end - start)};
    if (!wanted.empty()) {
      note_damage(source.site_of(tensor), [&] {
        const Checksums checksums = source.checksums({&tensor, 1})[0];
        for (BlockReader reader(source, BlockReader::blocks_in(source, tensor, wanted, checksums));
             !reader.done();) {
          const Range next = reader.next_bytes();
          reader.read_next(std::span(block).first(next.size()));
          if (progress) progress(std::min(start + next.end, mine.end) - mine.begin, mine.size());
        }
      });
    }
    start += bytes;
  }
  if (progress) progress(mine.size(), mine.size());
  return damage;
}

std::vector<Damage> find_damage_in(const fs::path& folder, const Manifest& manifest,
                                   const std::set<std::string>& files, Share share) {
  Manifest some;
  some.version = manifest.version;
  some.block_bytes = manifest.block_bytes;
  for (const auto& name : files) some.files[name] = manifest.files.at(name);
  for (std::size_t i = 0; i < manifest.tensors.size(); ++i) {
    if (!files.contains(manifest.tensors[i].file)) continue;
    some.tensors.push_back(manifest.tensors[i]);
    some.checksum_offsets.push_back(manifest.checksum_offsets[i]);
  }
  FolderSource source({folder, {}, std::move(some)});
  return find_damage(source, share, {});
}

void require_whole(const fs::path& folder, const Manifest& manifest,
                   const std::set<std::string>& files, Share share) {
  const auto damage = find_damage_in(folder, manifest, files, share);
  if (damage.empty()) return;
  throw Error(ErrorKind::damaged, damage[0].cause,
              {.path = damage[0].path, .tensor = damage[0].tensor});
}

Verification verification_of(const VersionInfo& version, std::vector<Damage> damage) {
  const auto place = [](const Damage& one) { return std::tie(one.path, one.tensor); };
  std::ranges::stable_sort(damage, {}, place);
  damage.erase(std::ranges::unique(damage, {}, place).begin(), damage.end());
  return {version.version, std::ssize(version.tensors), total_bytes(version), std::move(damage)};
}

}  // namespace shardkeep
