#include "doctor/file_system_checks.hpp"

#include <thread>

#include "base/buffer.hpp"
#include "base/folder.hpp"
#include "catalog/lock/lock.hpp"
#include "store/hdf5/shared_file.hpp"

namespace shardkeep::checks {
namespace {

using enum Finding::Level;

Finding either(bool has, const char* otherwise) {
  return {.level = has ? fine : limited, .detail = has ? "yes" : otherwise};
}

/// Whether `test` holds on every rank, given a file of the rank's own.
template <class Test>
bool on_own_file(Comm& comm, const fs::path& stem, Test test) {
  bool holds = false;
  comm.run_phase("try a file", [&] {
    File file = File::open_to_write(fmt::format("{}.{}", stem.string(), comm.rank()));
    holds = test(file);
  });
  return comm.all(holds);
}

}  // namespace

Finding coherent_reads(Comm& comm, const fs::path& folder) {
  constexpr double allowed_seconds = 2;
  constexpr double limit_seconds = 10;
  const fs::path path = folder / "replaced";
  double late_seconds = 0;
  for (const std::string_view text : {"first", "the second", "third"}) {
    comm.run_phase("try reads", [&] { (void)read_file(path, 64); });  // Now it is cached.
    comm.on_root("try reads", [&] { replace_file(path, text); });
    comm.run_phase("try reads", [&] {
      for (const Stopwatch waited; read_file(path, 64) != text && late_seconds < limit_seconds;) {
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        late_seconds = std::max(late_seconds, waited.seconds());
      }
    });
  }
  late_seconds =
      comm.reduce(late_seconds, [](double& most, double one) { most = std::max(most, one); });
  if (late_seconds == 0) return {.detail = "yes"};
  if (late_seconds < allowed_seconds)
    return {.detail = fmt::format("after {:.1f} s", late_seconds)};
  return {.level = broken,
          .detail = fmt::format("a host read a replaced file for {:.0f} s or more, so a job could "
                                "resume from an old history; mount with caches of at most 1 s",
                                late_seconds)};
}

Finding shared_pages(Comm& comm, const fs::path& folder, const FileSystemProfile& profile) {
  const fs::path path = folder / "page";
  const std::string own(std::max<std::int64_t>(profile.page_bytes, 1), 'x');
  std::string found(comm.size() * own.size(), '.');
  const auto bytes = std::as_writable_bytes(std::span(found));
  comm.on_root("try a page", [&] { write_file(path, found); });
  std::optional<File> file;
  comm.run_phase("try a page", [&] { file.emplace(File::open_existing(path)).read(0, bytes); });
  comm.run_phase("try a page", [&] { file->write(comm.rank() * std::ssize(own), own); });
  comm.run_phase("try a page", [&] {
    file->sync();
    file->close();
  });
  comm.run_phase("try a page", [&] {
    file = File::open_to_read(path);
    file->forget_cached();
    file->read(0, bytes);
  });
  if (comm.all(found == std::string(found.size(), 'x'))) return {.detail = "yes"};
  return {.level = broken,
          .detail =
              "ranks that write side by side into one file lose each other's bytes, so saves would "
              "be damaged; mount without a write-back cache, or use another file system"};
}

Finding locks(Comm& comm, const fs::path& folder) {
  std::optional<File> file;
  bool works = true;
  // Rank 0 must get the lock, and every other rank must then be refused.
  for (const bool roots_turn : {true, false}) {
    comm.run_phase("try locks", [&] {
      if (comm.is_root() != roots_turn) return;
      file = File::open_to_write(folder / "lock");
      works = try_lock(*file) == (roots_turn ? Locking::taken : Locking::refused);
    });
  }
  return either(
      comm.all(works),
      "not across these ranks; after a crash, the next job waits for the lease to run out");
}

Finding hard_links(Comm& comm, const fs::path& folder) {
  const auto links = [](File& file) {
    return try_link(file.path(), file.path().string() + ".too");
  };
  return either(on_own_file(comm, folder / "linked", links),
                "no; snapshots are copies, and no save is incremental");
}

Finding reserving(Comm& comm, const fs::path& folder) {
  const auto reserves = [](File& file) { return file.reserve(4096); };
  return {.detail = on_own_file(comm, folder / "reserved", reserves)
                        ? "yes"
                        : "no; a full disk shows only while a save writes"};
}

Finding direct_io(Comm& comm, const fs::path& folder, const FileSystemProfile& profile) {
  const bool works = on_own_file(comm, folder / "direct", [](File& file) {
    Buffer memory;
    const auto page = memory.get(direct_alignment);
    std::ranges::fill(page, std::byte{1});
    if (!set_direct_io(file.descriptor(), true)) return false;
    FirstError refusal;
    refusal.attempt([&] { file.write(0, page); });
    return !refusal.get();
  });
  if (profile.direct_writes || profile.direct_reads)
    return either(works, "no; all goes through the page cache");
  return {.detail = works ? "yes, and it is not used here" : "no, and it is not needed here"};
}

Finding striping(Comm& comm, const fs::path& folder) {
  Finding finding;
  comm.on_root("try striping", [&] {
    const hdf5::Hints hints{{"striping_factor", "-1"}, {"striping_unit", "4194304"}};
    const fs::path path = folder / "striped";
    hdf5::create_with_hints(path, hints);
    const std::string ignored = hdf5::ignored_striping(path, hints);
    finding.detail = ignored.empty() ? "this MPI applies the hints" : ignored;
    if (!ignored.empty() && stripes_of(path))
      finding.detail = "this MPI ignores striping hints, so set none; saves stripe without them";
  });
  return finding;
}

}  // namespace shardkeep::checks
