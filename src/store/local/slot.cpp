#include "store/local/slot.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <atomic>
#include <cstring>

#include "base/copy.hpp"
#include "base/error.hpp"
#include "base/file_system.hpp"
#include "base/hash.hpp"
#include "catalog/document.hpp"

namespace shardkeep {
namespace {

/// Of the seal, the index and the description. A slot of another format is passed over.
constexpr int slot_format = 1;

/// Room for the trailer, and for values that grow.
std::int64_t with_slack(std::int64_t bytes) { return round_up(bytes + bytes / 256 + 1, 64 << 10); }

/// A page of a mapping that the file system cannot give is a SIGBUS, so all are taken now.
/// `File::reserve` does not promise that.
void take_space(File& file, std::int64_t bytes) {
  // Asking first keeps a failure from filling the file system for a moment.
  if (struct statvfs system{}; ::fstatvfs(file.descriptor(), &system) == 0 && system.f_blocks > 0 &&
                               std::cmp_less(system.f_bavail * system.f_frsize, bytes)) {
    fail_at(file.path(), ErrorKind::io, "it needs {} bytes, and {} are free", bytes,
            system.f_bavail * system.f_frsize);
  }
  file.resize(bytes);
  // A signal undoes the call that it interrupts, so each takes only a part.
  constexpr std::int64_t part_bytes = 8 << 20;
  for (std::int64_t at = 0; at < bytes;) {
    errno = ::posix_fallocate(file.descriptor(), at, std::min(part_bytes, bytes - at));
    if (errno == 0) at += part_bytes;
    if (errno != 0 && errno != EINTR)
      fail_system(file.path(), fmt::format("reserve {} bytes", bytes));
  }
}

}  // namespace

void despite_wiping(const std::function<void()>& work) {
  constexpr int attempts = 100;
  for (int attempt = 1;; ++attempt) {
    try {
      return at_site({}, work);
    } catch (const Error& error) {
      const bool is_gone = error.kind() == ErrorKind::absent || is_caused_by(error, ENOENT);
      if (!is_gone || attempt == attempts) throw;
    }
  }
}

std::string Seal::text() const {
  return seal(members_text({{"slot_format", slot_format},
                            {"id", save.id},
                            {"branch", save.branch},
                            {"origin", save.origin},
                            {"serial", save.serial},
                            {"sequence", save.sequence},
                            {"parent", save.parent},
                            {"parent_id", save.parent_id},
                            {"pending_id", save.pending_id},
                            {"step", save.step},
                            {"ranks", save.ranks},
                            {"time", save.time_seconds},
                            {"rank", rank},
                            {"trailer_offset", trailer_offset},
                            {"index", {index_bytes, index_checksum}},
                            {"description", {description_bytes, description_checksum}}}));
}

Seal Seal::parse(std::string_view text) {
  return read_document(text.substr(0, text.find('\0')), [](const Json& stored) {
    if (stored.at("slot_format") != slot_format)
      fail(ErrorKind::unsupported, "it was made by another release of shardkeep");
    const auto count = [](const Json& number) { return integer_in(number, 0, max_tensor_bytes); };
    using Limits = std::numeric_limits<std::int64_t>;
    const auto ranks = static_cast<int>(integer_in(stored.at("ranks"), 1, 1 << 30));
    return Seal{
        {stored.at("id"), stored.at("branch"), stored.at("origin"), count(stored.at("serial")),
         count(stored.at("sequence")), count(stored.at("parent")), stored.at("parent_id"),
         stored.at("pending_id"), integer_in(stored.at("step"), Limits::min(), Limits::max()),
         ranks, stored.at("time")},
        static_cast<int>(integer_in(stored.at("rank"), 0, ranks - 1)),
        integer_in(stored.at("trailer_offset"), seal_bytes, max_tensor_bytes),
        count(stored.at("index").at(0)),
        stored.at("index").at(1).get_ref<const Json::number_unsigned_t&>(),
        count(stored.at("description").at(0)),
        stored.at("description").at(1).get_ref<const Json::number_unsigned_t&>()};
  });
}

OpenSlot::OpenSlot(OpenSlot&& other) noexcept
    : path_(std::move(other.path_)),
      make_folder_(std::move(other.make_folder_)),
      memory_(std::exchange(other.memory_, {})),
      registration_(std::exchange(other.registration_, {})),
      inode_(other.inode_) {}

std::span<std::byte> OpenSlot::open(std::int64_t bytes) {
  if (!fits(bytes)) {
    despite_wiping([&] {
      make_folder_();
      create(with_slack(bytes));
    });
  }
  std::memset(memory_.data(), 0, seal_bytes);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return memory_.first(bytes);
}

bool OpenSlot::fits(std::int64_t bytes) const {
  struct stat status{};
  return bytes <= std::ssize(memory_) && std::ssize(memory_) <= with_slack(with_slack(bytes)) &&
         ::lstat(path_.c_str(), &status) == 0 && status.st_ino == inode_ &&
         status.st_size >= std::ssize(memory_);
}

void OpenSlot::create(std::int64_t bytes) {
  remove();
  try {
    File file = File::open_to_write(path_);
    struct stat status{};
    if (::fchmod(file.descriptor(), S_IRUSR | S_IWUSR) != 0 ||
        ::fstat(file.descriptor(), &status) != 0) {
      fail_system(path_, "make it private");
    }
    take_space(file, bytes);
    void* mapping = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
                           file.descriptor(), 0);
    if (mapping == MAP_FAILED) fail_system(path_, "map");
    ::madvise(mapping, bytes, MADV_DONTFORK);  // A child would keep the memory after it is freed.
    memory_ = {static_cast<std::byte*>(mapping), static_cast<std::size_t>(bytes)};
    // A file system on a disk would not learn that a device has written to a page.
    if (kind_of_file_system(file.descriptor()) == FileSystemKind::memory)
      registration_.memory = memory_;
    inode_ = status.st_ino;
  } catch (const Error&) {
    remove();
    throw;
  }
}

void OpenSlot::close(const Seal& seal, std::string_view trailer) try {
  File file = File::open_existing(path_);
  file.write(seal.trailer_offset, trailer);
  // The first byte is the last to be set, so a kill leaves a seal that is whole or broken.
  const std::string text = seal.text();
  file.write(1, std::string_view(text).substr(1));
  file.write(0, std::string_view(text).substr(0, 1));
  file.close();
} catch (const Error&) {
  if (fs::exists(path_)) throw;  // Or else it is made anew the next time.
}

void OpenSlot::remove() {
  unmap();
  ::unlink(path_.c_str());
}

void OpenSlot::unmap() {
  registration_ = {};
  if (!memory_.empty()) ::munmap(memory_.data(), memory_.size());
  memory_ = {};
}

SealedSlot::SealedSlot(File file, Seal seal) : file_(std::move(file)), seal_(std::move(seal)) {
  const auto bytes = seal_.trailer_offset;
  struct stat status{};
  if (kind_of_file_system(file_.descriptor()) != FileSystemKind::memory ||
      ::fstat(file_.descriptor(), &status) != 0 || status.st_size < bytes ||
      status.st_blocks * S_BLKSIZE < status.st_size) {
    return;
  }
  void* mapping = ::mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file_.descriptor(), 0);
  if (mapping == MAP_FAILED) return;
  mapping_ = {static_cast<std::byte*>(mapping), [bytes](std::byte* all) { ::munmap(all, bytes); }};
}

std::span<const std::byte> SealedSlot::read_to_check(std::int64_t offset,
                                                     std::span<std::byte> out) const {
  if (!mapping_) return file_.read_to_check(offset, out);
  copy_past_cache(mapping_.get() + offset, out);
  return {mapping_.get() + offset, out.size()};
}

std::optional<SealedSlot> SealedSlot::open(const fs::path& path) {
  return at_site({.path = path}, [&]() -> std::optional<SealedSlot> {
    File file = File::open_to_read(path);
    std::string text(std::min(file.size(), seal_bytes), '\0');
    file.read(0, std::as_writable_bytes(std::span(text)));
    if (text.empty() || text[0] == '\0') return std::nullopt;
    return SealedSlot(std::move(file), Seal::parse(text));
  });
}

std::string SealedSlot::read(std::int64_t offset, std::int64_t bytes,
                             std::uint64_t expected) const {
  if (const auto size = file_.size(); offset + bytes > size)
    fail_at(file_.path(), ErrorKind::damaged, "the file is cut short at byte {}", size);
  std::string text(bytes, '\0');
  file_.read(offset, std::as_writable_bytes(std::span(text)));
  if (checksum(text) != expected)
    fail_at(file_.path(), ErrorKind::damaged, "its trailer does not match its checksum");
  return text;
}

std::vector<SlotEntry> SealedSlot::index() const {
  const std::string bytes = read(seal_.trailer_offset, seal_.index_bytes, seal_.index_checksum);
  std::vector<SlotEntry> entries(bytes.size() / sizeof(SlotEntry));
  bytes.copy(reinterpret_cast<char*>(entries.data()), entries.size() * sizeof(SlotEntry));
  for (const auto& [block, offset, size, sum] : entries) {
    if (block < 0 || size < 0 || offset < seal_bytes || size > seal_.trailer_offset - offset)
      fail_at(file_.path(), ErrorKind::damaged, "its index has a block that it does not hold");
  }
  return entries;
}

std::string SealedSlot::description() const {
  return read(seal_.trailer_offset + seal_.index_bytes, seal_.description_bytes,
              seal_.description_checksum);
}

void SealedSlot::check(const SlotEntry& entry, Buffer& room) const {
  const auto found = checksum_in_parts(entry.bytes, [&](auto at, auto bytes) {
    return file_.read_to_check(entry.offset + at, room.get(bytes));
  });
  if (found == entry.checksum) return;
  fail_at(file_.path(), ErrorKind::damaged, "bytes {} to {} do not match their checksum",
          entry.offset, entry.offset + entry.bytes);
}

}  // namespace shardkeep
