#include "comm/sharing.hpp"

#include <thread>

#include "base/client_cache.hpp"
#include "base/folder.hpp"
#include "base/process_id.hpp"

namespace shardkeep {

void require_shared(Comm& comm, const fs::path& run, const WriterLock* lock) {
  // On a full disk there may be no lease, and the lock's file is the best sign that is left.
  const auto sign_of = [](const WriterLock& own) {
    return (own.has_lease() ? own.paths().lease(own.token()) : own.paths().lock()).filename();
  };
  const auto [sign, roots_path] = comm.broadcast(
      std::pair{lock == nullptr ? "" : sign_of(*lock).string(), fs::absolute(run).string()});
  const std::string roots_process = comm.broadcast(process_id());
  bool lock_is_seen = false;
  comm.run_phase("open: look for the folder", [&] {
    // Saves go by rank 0's spelling of the path, so that must lead there too.
    for (const fs::path& path : {fs::absolute(run), fs::path(roots_path)}) {
      // A network file system may take a moment to show a new file, and a listing hurries it.
      constexpr double limit_seconds = 3;
      for (const Stopwatch waited; !exists_now(path / sign); (void)names_in(path)) {
        if (waited.seconds() > limit_seconds) {
          fail_at(path, ErrorKind::misuse,
                  "this is not the folder that rank 0 has; a run must be on a file system that all "
                  "ranks share");
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        ProgressListener::note();
      }
    }
    // If the job has a second host, its last rank is likely to be there.
    lock_is_seen = comm.rank() == comm.size() - 1 && life_of(roots_process) == Life::out_of_sight &&
                   probe_lock(RunPaths(run)) == Locking::refused;
  });
  if (!comm.all(!lock_is_seen)) comm.on_root("open", [&] { lock->note_lock_is_shared(); });
}

FileSystemProfile shared_profile(Comm& comm, const fs::path& file) {
  FileSystemProfile profile;
  comm.run_phase("open: look at the file system",
                 [&] { profile = profile_of(File::open_to_read(file).descriptor()); });
  return comm.broadcast(comm.reduce(std::move(profile), std::mem_fn(&FileSystemProfile::merge)));
}

}  // namespace shardkeep
