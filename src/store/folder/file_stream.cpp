#include "store/folder/file_stream.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/buffer.hpp"
#include "layout/region.hpp"

namespace shardkeep {
namespace {

/// Each direct write waits for the disk, so a short one is slower than a copy into the page cache.
constexpr std::int64_t min_direct_bytes = 128 << 10;
constexpr std::int64_t max_held_bytes = 4 << 20;
/// NFS ends each start of a writeback with a commit.
constexpr std::int64_t min_writeback_bytes = 4 << 20;

/// Joins extents that follow each other both in the file and in memory. Those that are `padded`
/// take their zeros along: a client would read a page to write a part of it.
std::vector<Extent> joined(std::span<const Extent> extents, bool padded) {
  const auto extend = [](Extent& extent, std::int64_t end) {
    extent.bytes = {extent.bytes.data(), static_cast<std::size_t>(end - extent.offset)};
  };
  const auto padded_end = [&](const Extent& extent) {
    return padded ? round_up(extent.end(), direct_alignment) : extent.end();
  };
  std::vector<Extent> result;
  for (const Extent& next : extents) {
    if (Extent* last = result.empty() ? nullptr : &result.back();
        last != nullptr && next.offset <= padded_end(*last) &&
        next.bytes.data() == last->bytes.data() + (next.offset - last->offset)) {
      extend(*last, next.end());
    } else {
      result.push_back(next);
    }
  }
  for (Extent& extent : result) extend(extent, padded_end(extent));
  return result;
}

Extent part_of(const Extent& extent, std::int64_t begin, std::int64_t end) {
  return {begin, extent.bytes.subspan(begin - extent.offset, end - begin)};
}

/// The part of an extent that is worth a direct write, which may be empty.
Extent direct_part_of(const Extent& extent) {
  const std::int64_t page = ::getpagesize();
  const auto begin = round_up(extent.offset, page);
  const auto end = extent.end() / page * page;
  const auto address = reinterpret_cast<std::intptr_t>(extent.bytes.data());
  if (end - begin < min_direct_bytes || (address - extent.offset) % direct_alignment != 0)
    return {extent.end(), {}};
  return part_of(extent, begin, end);
}

}  // namespace

FileStream::Calls FileStream::calls_for(const Round& round, bool may_hold) {
  Calls calls;
  Round rest;
  std::int64_t rest_bytes = 0;
  for (const auto& [file, extents] : round) {
    for (const Extent& extent : joined(extents, padded_)) {
      if (!targets_[file].direct_io || !refusal_.empty()) {
        calls[file].push_back({extent});
        continue;
      }
      const Extent pages = direct_part_of(extent);
      if (!pages.bytes.empty()) calls[file].push_back({pages, true});
      for (const Extent& end : {part_of(extent, extent.offset, pages.offset),
                                part_of(extent, pages.end(), extent.end())}) {
        if (!end.bytes.empty()) rest[file].push_back(end);
        rest_bytes += std::ssize(end.bytes);
      }
    }
  }
  // Padding is overwritten by the round after it, so those must stay in order.
  if (may_hold && !padded_ && held_bytes_ + rest_bytes <= max_held_bytes) {
    held_bytes_ += rest_bytes;
    for (const auto& [file, extents] : rest) {
      for (const auto& [offset, bytes] : extents)
        held_[file].push_back({offset, held_memory_.emplace_back(bytes.begin(), bytes.end())});
    }
    return calls;
  }
  held_bytes_ = 0;
  for (const Round& buffered : {std::exchange(held_, {}), rest}) {
    for (const auto& [file, extents] : buffered) {
      for (const Extent& extent : extents) calls[file].push_back({extent});
    }
  }
  return calls;
}

void FileStream::write(const Round& round, bool may_hold) noexcept {
  Calls calls;
  errors_.attempt([&] { calls = calls_for(round, may_hold); });
  FileWriter::Calls needed;
  for (const auto& [file, list] : calls) needed[file] = list.size();
  try {
    for (const auto [file, count] : writer_.start_round(std::move(needed), error().has_value()))
      make_calls(file, calls[file], count);
  } catch (...) {
    errors_.keep_current();
  }
  if (held_.empty()) held_memory_.clear();
}

void FileStream::make_calls(int file, std::span<const Call> calls, std::size_t count) {
  const int descriptor = writer_.open(file);
  const File& own = targets_[file].file;
  Range dirty;
  std::int64_t dirty_bytes = 0;
  for (std::size_t i = 0; i < count; ++i) {
    // The other ranks may still have bytes for this call.
    const auto [extent, direct_io] = i < calls.size() && !error() ? calls[i] : Call();
    try {
      if (direct_io && refusal_.empty() && descriptor >= 0 && set_direct_io(descriptor, true)) {
        write_direct(file, descriptor, extent);
        continue;
      }
      writer_.write(file, extent);
      if (extent.bytes.empty()) continue;
      dirty = {dirty_bytes == 0 ? extent.offset : std::min(dirty.begin, extent.offset),
               std::max(dirty.end, extent.end())};
      dirty_bytes += std::ssize(extent.bytes);
      if (dirty_bytes < min_writeback_bytes && i + 1 < calls.size()) continue;
      own.start_writeback(dirty.begin, dirty.size());
      dirty_bytes = 0;
    } catch (...) {
      errors_.keep_current({.path = own.path()});
    }
  }
}

void FileStream::write_direct(int file, int descriptor, Extent pages) {
  Target& target = targets_[file];
  try {
    writer_.write(file, pages);
    if (const auto hole = target.shows_holes ? target.file.next_hole(pages.offset) : -1;
        hole >= 0 && hole < pages.end()) {
      fail(ErrorKind::io, "a write at byte {} did not reach the file", hole);
    }
  } catch (const Error& error) {
    refusal_ = error.cause();
  }
  set_direct_io(descriptor, false);
  if (!refusal_.empty()) target.file.write(pages.offset, pages.bytes);
}

}  // namespace shardkeep
