#include "layout/file_map.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <queue>

#include "base/buffer.hpp"

namespace shardkeep {
namespace {

/// The length of a run of whole units, in which no block is cut.
std::int64_t run_length(std::int64_t unit_bytes, std::int64_t granule_bytes,
                        std::int64_t bytes_per_rank) {
  constexpr std::int64_t long_bytes = 16 << 20;
  constexpr std::int64_t runs_per_rank = 8;   // So that the ranks' shares come out nearly equal.
  constexpr std::int64_t least_granules = 8;  // Up to one is lost to alignment in each run.
  const auto wanted = std::max(std::min(long_bytes, bytes_per_rank / runs_per_rank),
                               least_granules * granule_bytes);
  return round_up(wanted, std::lcm(unit_bytes, granule_bytes));
}

}  // namespace

/// Appends one tensor after the other.
class FileMap::Builder {
 public:
  Builder(FileMap& map, std::int64_t bytes_per_rank)
      : map_(map),
        page_bytes_(map.grain_.page_bytes),
        granule_bytes_(std::max(map.block_bytes_, page_bytes_)) {
    if (page_bytes_ > 0 && map.grain_.unit_bytes > 0)
      run_bytes_ = run_length(map.grain_.unit_bytes, granule_bytes_, bytes_per_rank);
  }

  void start_file() {
    ++file_;
    end_ = std::max(file_header_bytes, page_bytes_);
    part_end_ = 0;
  }

  void add(std::int64_t bytes, std::int64_t element_bytes) {
    const auto long_alignment = map_.grain_.alignment_bytes;
    const bool is_long = bytes >= std::max(map_.block_bytes_, long_alignment);
    Place place{file_, {end_, end_}, is_long ? long_alignment : element_bytes};
    if (bytes > 0) {
      const auto start = start_of(bytes, place.alignment);
      place.bytes = {start, start + bytes};
      end_ = place.bytes.end;
      if (page_bytes_ > 0) cut_into_parts(place);
    }
    map_.places_.push_back(place);
  }

 private:
  /// A tensor that does not fit into the part that it starts in is moved on, so that its blocks
  /// end where parts do.
  [[nodiscard]] std::int64_t start_of(std::int64_t bytes, std::int64_t alignment) const {
    const auto start = round_up(end_, alignment);
    if (page_bytes_ == 0) return start;
    if (run_bytes_ == 0)
      return start + bytes <= part_end_ ? start : round_up(end_, std::lcm(alignment, page_bytes_));
    const bool fits = start / run_bytes_ == (start + bytes - 1) / run_bytes_;
    return fits ? start : round_up(end_, std::lcm(alignment, granule_bytes_));
  }

  void cut_into_parts(Place& place) {
    const auto tensor = static_cast<int>(map_.places_.size());
    const auto [start, end] = place.bytes;
    const auto block_bytes = map_.block_bytes_;
    if (run_bytes_ == 0 && page_bytes_ <= block_bytes && end - start >= block_bytes) {
      // Each block has pages of its own, and needs no run.
      place.first_part = ++part_;
      place.last_part = ++part_;
      part_end_ = 0;
      return;
    }
    if (run_bytes_ == 0 && end > part_end_) part_end_ = 0;  // It was moved to a page of its own.
    for (auto at = start; at < end; at = part_end_) {
      if (at >= part_end_) {
        ++part_;
        part_end_ = run_bytes_ == 0 ? at + granule_bytes_ : round_up(at + 1, run_bytes_);
        map_.runs_.push_back({{tensor, (at - start) / block_bytes}, {}});
      }
      if (at == start) place.first_part = part_;
      map_.runs_.back().last = {tensor, (std::min(end, part_end_) - 1 - start) / block_bytes};
    }
    place.last_part = part_;
  }

  FileMap& map_;
  std::int64_t page_bytes_;
  std::int64_t granule_bytes_;  // Whole blocks that are whole pages.
  std::int64_t run_bytes_ = 0;  // 0 where there is no unit.
  int file_ = -1;
  std::int64_t end_ = 0;
  std::int64_t part_ = 0;
  std::int64_t part_end_ = 0;  // Up to where the last run may take more blocks.
};

FileMap::FileMap(std::span<const TensorLayout> layouts, std::span<const int> twins,
                 std::int64_t block_bytes, int ranks, Grain grain)
    : block_bytes_(block_bytes), grain_(grain) {
  const auto bytes_of = [&](std::size_t i) { return twins[i] < 0 ? layouts[i].facts.bytes() : 0; };
  std::int64_t total_bytes = 0;
  for (std::size_t i = 0; i < layouts.size(); ++i) total_bytes += bytes_of(i);
  places_.reserve(layouts.size());
  Builder builder(*this, total_bytes / ranks);
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    const TensorFacts& facts = layouts[i].facts;
    if (i == 0 || facts.key.component != layouts[i - 1].facts.key.component) builder.start_file();
    builder.add(bytes_of(i), element_bytes(facts.dtype));
  }
}

std::vector<std::int64_t> FileMap::offsets(const std::function<bool(int)>& written) const {
  std::vector<std::int64_t> offsets(places_.size());
  int file = -1;
  bool has_gap = false;  // Whether a tensor of this file has been left out.
  std::int64_t end = 0;
  std::int64_t part = 0;
  for (int tensor = 0; tensor < std::ssize(places_); ++tensor) {
    const Place& place = places_[tensor];
    if (std::exchange(file, place.file) != place.file) {
      has_gap = false;
      end = file_header_bytes;
    }
    if (place.bytes.empty()) continue;
    if (!written(tensor)) {
      has_gap = true;
      continue;
    }
    const bool continues_part = place.first_part == part && place.last_part == part;
    const auto alignment =
        continues_part ? place.alignment : std::lcm(place.alignment, grain_.page_bytes);
    offsets[tensor] = has_gap ? round_up(end, alignment) : place.bytes.begin;
    end = offsets[tensor] + place.bytes.size();
    part = place.last_part;
  }
  return offsets;
}

Range FileMap::bytes_of(const BlockRun& run) const {
  const Range last = places_[run.last.tensor].bytes;
  return {places_[run.first.tensor].bytes.begin + run.first.block * block_bytes_,
          std::min(last.end, last.begin + (run.last.block + 1) * block_bytes_)};
}

BlockId FileMap::block_at(const BlockRun& run, std::int64_t offset) const {
  const auto place = std::ranges::upper_bound(places_.begin() + run.first.tensor,
                                              places_.begin() + run.last.tensor, offset, {},
                                              [](const Place& one) { return one.bytes.end; });
  return {static_cast<int>(place - places_.begin()),
          std::max<std::int64_t>(offset - place->bytes.begin, 0) / block_bytes_};
}

std::vector<int> FileMap::owners_of_runs(
    int ranks, const std::function<int(BlockId, std::int64_t)>& holder_of) const {
  constexpr std::int64_t probes = 7;
  constexpr std::int64_t most = 6;
  std::vector<int> owners;
  std::vector<std::int64_t> loads(ranks);
  for (const BlockRun& run : runs_) {
    const Range bytes = bytes_of(run);
    std::array<int, probes> holders{};
    for (std::int64_t i = 0; i < probes; ++i) {
      const auto offset = bytes.begin + bytes.size() * (2 * i + 1) / (2 * probes);
      holders[i] = holder_of(block_at(run, offset), std::ssize(owners));
    }
    std::ranges::sort(holders);
    const int usual = holders[probes / 2];
    owners.push_back(std::ranges::count(holders, usual) >= most ? usual : -1);
    if (owners.back() >= 0) loads[usual] += bytes.size();
  }

  using Load = std::pair<std::int64_t, int>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> least_busy;
  for (int rank = 0; rank < ranks; ++rank) least_busy.emplace(loads[rank], rank);
  for (std::size_t i = 0; i < runs_.size(); ++i) {
    if (owners[i] >= 0) continue;
    const auto [load, rank] = least_busy.top();
    least_busy.pop();
    least_busy.emplace(load + bytes_of(runs_[i]).size(), rank);
    owners[i] = rank;
  }
  return owners;
}

}  // namespace shardkeep
