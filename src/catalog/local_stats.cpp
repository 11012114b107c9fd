#include "catalog/local_stats.hpp"

#include <sstream>

#include "base/error.hpp"
#include "base/folder.hpp"
#include "base/hash.hpp"
#include "base/permissions.hpp"

namespace shardkeep {
namespace {

/// A file is a row of chunks. Each has a line with its size and checksum, and then the stats.
constexpr std::int64_t chunk_head_bytes = 16 + 16 + 1;

}  // namespace

struct LocalStats::Reference {
  std::string id;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;

  static Reference parse(std::string_view line) {
    Reference reference;
    std::istringstream(std::string(line.substr(1))) >> reference.id >> reference.offset >>
        reference.bytes;
    return reference;
  }
  [[nodiscard]] std::string line() const { return fmt::format("@{} {} {}\n", id, offset, bytes); }
};

LocalStats::LocalStats(const WriterLock& lock, Log log)
    : lock_(lock), log_(std::move(log)), id_(random_id()) {}

fs::path LocalStats::path_of(const std::string& id) const {
  return lock_.paths().root() / fmt::format("local.{}.stats", id);
}

std::string LocalStats::shorten(const std::string& lines) {
  const auto found = lines.rfind("\n@");
  const auto last = found == std::string::npos ? 0 : found + 1;
  const auto tail = lines.size() > last && lines[last] == '@' ? lines.find('\n', last) + 1 : 0;
  if (lines.size() - tail <= most_inline_bytes) return lines;
  try {
    const Reference added = store(std::string_view(lines).substr(tail));
    Reference before = tail > 0 ? Reference::parse(lines.substr(last, tail - last)) : Reference();
    if (before.id != added.id || before.offset + before.bytes != added.offset)
      return lines.substr(0, tail) + added.line();
    before.bytes += added.bytes;
    return lines.substr(0, last) + before.line();
  } catch (const Error& error) {
    if (!std::exchange(told_of_failure_, true))
      log_.warning("local saves hold all their stats themselves for now: {}", error.what());
    return lines;
  }
}

LocalStats::Reference LocalStats::store(std::string_view lines) {
  const fs::path path = path_of(id_);
  if (end_ == 0) remove_path(path);
  File file = end_ == 0 ? create_like(path, lock_.paths().stats()) : File::open_to_write(path);
  file.write(end_, to_hex(lines.size()) + to_hex(checksum(lines)) + '\n');
  file.write(end_ + chunk_head_bytes, lines);
  file.sync();
  file.close();
  if (end_ == 0) sync_folder(lock_.paths().root());
  const auto bytes = chunk_head_bytes + std::ssize(lines);
  return {id_, std::exchange(end_, end_ + bytes), bytes};
}

std::string LocalStats::expand(const std::string& lines) const {
  std::string all;
  for (std::string_view rest = lines; !rest.empty();) {
    const auto line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
    rest.remove_prefix(line.size());
    if (line.starts_with('@')) {
      load(Reference::parse(line), all);
    } else {
      all += line;
    }
  }
  return all;
}

void LocalStats::load(const Reference& reference, std::string& lines) const {
  const fs::path path = path_of(reference.id);
  try {
    const File file = File::open_to_read(path);
    const auto read = [&](std::int64_t offset, std::uint64_t bytes) {
      if (std::cmp_greater(bytes, reference.offset + reference.bytes - offset))
        fail(ErrorKind::damaged, "a chunk is longer than it can be");
      std::string text(bytes, '\0');
      file.read(offset, std::as_writable_bytes(std::span(text)));
      return text;
    };
    for (auto at = reference.offset; at < reference.offset + reference.bytes;) {
      const std::string head = read(at, chunk_head_bytes);
      const std::string chunk = read(at + chunk_head_bytes, from_hex(head.substr(0, 16)));
      if (to_hex(checksum(chunk)) == head.substr(16, 16)) {
        lines += chunk;
      } else {
        log_.warning("stats are LOST: {}: {} bytes from {} on do not match their checksum",
                     path.string(), chunk.size(), at);
      }
      at += chunk_head_bytes + std::ssize(chunk);
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged && error.kind() != ErrorKind::absent) throw;
    log_.warning("stats are LOST: {}: {}", path.string(), error.cause());
  }
}

void LocalStats::start_file() {
  id_ = random_id();
  end_ = 0;
}

void LocalStats::remove_earlier_files() const noexcept try {
  for (const std::string& name : names_in(lock_.paths().root())) {
    const std::string id = name.substr(name.find('.') + 1, id_.size());
    if (!is_id(id) || id == id_ || name != path_of(id).filename()) continue;
    lock_.require_still_ours();
    remove_path(path_of(id));
  }
} catch (...) {
  return;  // The next version tries again.
}

}  // namespace shardkeep
