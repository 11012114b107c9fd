#include "partitions/directory.hpp"

namespace shardkeep {
namespace {

constexpr std::int64_t entry_bytes = sizeof(Entry);
constexpr std::int64_t lock_bytes = sizeof(std::int64_t);
/// A lock is a sum, to which a reader adds 1 and a writer this.
constexpr std::int64_t writer_weight = std::int64_t{1} << 32;

}  // namespace

Directory::Directory(Comm& comm, int all_parts, double timeout_seconds)
    : window_(comm, comm.is_root() ? all_parts * (entry_bytes + lock_bytes) : 0),
      locks_offset_(all_parts * entry_bytes),
      timeout_seconds_(timeout_seconds) {}

Directory::Lock::Lock(Directory& directory, int part_id, Access access)
    : window_(directory.window_),
      offset_(directory.locks_offset_ + part_id * lock_bytes),
      weight_(access == Access::write ? writer_weight : 1) {
  const Stopwatch waited;
  const Backoff pause(0.001);
  const auto wait = [&](std::int64_t held) {
    if (waited.seconds() < directory.timeout_seconds_) return pause();
    add(-held);
    fail(ErrorKind::io, "another rank has had the partition for {} s", directory.timeout_seconds_);
  };
  while (add(weight_) >= writer_weight) {
    add(-weight_);
    while (add(0) >= writer_weight) wait(0);
  }
  while (access == Access::write && add(0) % writer_weight != 0) wait(weight_);
  std::atomic_thread_fence(std::memory_order_acquire);
}

Directory::Lock::~Lock() {
  try {
    std::atomic_thread_fence(std::memory_order_release);
    add(-weight_);
  } catch (const std::exception& error) {
    abort_job(error.what());  // The other ranks would wait for this lock.
  }
}

std::int64_t Directory::Lock::add(std::int64_t amount) { return window_.add(0, offset_, amount); }

std::vector<Entry> Directory::get(int first_part_id, int count) {
  std::vector<Entry> entries(count);
  window_.get(0, first_part_id * entry_bytes, std::as_writable_bytes(std::span(entries)));
  window_.flush();
  return entries;
}

void Directory::put(int first_part_id, std::span<const Entry> entries) {
  window_.put(0, first_part_id * entry_bytes, std::as_bytes(entries));
  window_.flush();
}

}  // namespace shardkeep
