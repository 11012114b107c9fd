#include "store/read_back.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "store/read_ahead.hpp"

namespace shardkeep {
namespace {

/// Writes into a file that is lost anyway, to learn the cause. Returns an addition to a message.
std::string diagnose_write(const fs::path& path, Range bytes) {
  try {
    File file = File::open_existing(path);
    file.write(bytes.begin, std::string(std::min<std::int64_t>(bytes.size(), 1 << 20), '?'));
    file.write(bytes.end - 1, "?");
    file.sync();
    return {};
  } catch (const Error& error) {
    return "; " + error.cause();
  }
}

}  // namespace

void read_back(const fs::path& path, std::span<const Written> written) {
  if (written.empty()) return;
  File::open_to_read(path).forget_cached();
  const auto blob = file_system()->open(path);
  std::vector<ReadAhead::Wanted> ranges;
  ranges.reserve(written.size());
  for (const Written& one : written) ranges.push_back({blob.get(), one.bytes});
  ReadAhead ahead(std::move(ranges));
  std::vector<std::byte> found;
  for (const auto& [bytes, wanted] : written) {
    found.resize(bytes.size());
    if (ahead.read_next(found) == wanted) continue;
    blob->distrust_cached();
    blob->read(bytes.begin, found);
    if (checksum(found) == wanted) continue;
    fail_at(path, ErrorKind::io,
            "a write at byte {} was reported done, and did not reach the file{}", bytes.begin,
            diagnose_write(path, bytes));
  }
}

}  // namespace shardkeep
