#include "store/hdf5/file_stream.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"

namespace shardkeep {
namespace {

/// Each direct write waits for the disk, so a short one is slower than a copy into the page cache.
constexpr std::int64_t min_direct_bytes = 128 << 10;
constexpr std::int64_t max_held_bytes = 4 << 20;

/// Joins extents that follow each other both in the file and in memory.
std::vector<Extent> joined(std::span<const Extent> extents) {
  std::vector<Extent> result;
  for (const Extent& next : extents) {
    if (Extent* last = result.empty() ? nullptr : &result.back();
        last != nullptr && last->end() == next.offset &&
        last->bytes.data() + last->bytes.size() == next.bytes.data()) {
      last->bytes = {last->bytes.data(), last->bytes.size() + next.bytes.size()};
    } else {
      result.push_back(next);
    }
  }
  return result;
}

Extent part_of(const Extent& extent, std::int64_t begin, std::int64_t end) {
  return {begin, extent.bytes.subspan(begin - extent.offset, end - begin)};
}

}  // namespace

FileStream::FileStream(File& file, FileWriter& writer, ReadBack& read_back, bool direct)
    : file_(file),
      writer_(writer),
      read_back_(read_back),
      direct_(direct && writer.descriptor() >= 0) {}

void FileStream::write(std::vector<Extent> extents) {
  std::ranges::sort(extents, {}, &Extent::offset);
  extents = joined(extents);
  const std::int64_t page = ::getpagesize();
  std::vector<Extent> pages;
  std::vector<Extent> rest;
  for (const Extent& extent : extents) {
    const auto begin = round_up(extent.offset, page);
    const auto end = extent.end() / page * page;
    const auto address = reinterpret_cast<std::intptr_t>(extent.bytes.data());
    if (!direct_ || end - begin < min_direct_bytes ||
        (address - extent.offset) % direct_alignment != 0) {
      rest.push_back(extent);
      continue;
    }
    pages.push_back(part_of(extent, begin, end));
    if (extent.offset < begin) rest.push_back(part_of(extent, extent.offset, begin));
    if (end < extent.end()) rest.push_back(part_of(extent, end, extent.end()));
  }
  auto held_bytes = held_bytes_;
  for (const Extent& extent : rest) held_bytes += std::ssize(extent.bytes);
  // A direct write is checked by the hole that it fills, so the file system must show that hole.
  if (!direct_ || held_bytes > max_held_bytes ||
      (!pages.empty() && (file_.next_hole(pages[0].offset) != pages[0].offset ||
                          !set_direct_io(writer_.descriptor(), true)))) {
    return write_buffered(std::move(extents));
  }
  held_bytes_ = held_bytes;
  for (const auto& [offset, bytes] : rest)
    held_.push_back({offset, held_memory_.emplace_back(bytes.begin(), bytes.end())});
  write_direct(pages);
}

void FileStream::write_direct(std::span<const Extent> pages) {
  try {
    writer_.write(pages);
    for (const Extent& extent : pages) {
      if (const auto hole = file_.next_hole(extent.offset); hole < extent.end())
        fail(ErrorKind::io, "a write at byte {} did not reach the file", hole);
    }
  } catch (const Error& error) {
    refusal_ = error.cause();
    direct_ = false;
  }
  set_direct_io(writer_.descriptor(), false);
  for (const auto& [offset, bytes] : pages) {
    if (!direct_) file_.write(offset, bytes);
    if (!direct_ || read_back_.reads_everything()) read_back_.expect(offset, bytes);
  }
}

void FileStream::write_buffered(std::vector<Extent> extents) {
  const auto memory = std::exchange(held_memory_, {});
  extents.insert(extents.begin(), held_.begin(), held_.end());
  std::ranges::sort(extents, {}, &Extent::offset);
  held_.clear();
  held_bytes_ = 0;
  writer_.write(extents);
  if (extents.empty()) return;
  for (const auto& [offset, bytes] : extents) read_back_.expect(offset, bytes);
  file_.start_writeback(extents.front().offset, extents.back().end() - extents.front().offset);
}

}  // namespace shardkeep
