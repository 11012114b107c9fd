#include "catalog/requests.hpp"

#include <thread>

#include "base/clock.hpp"
#include "base/error.hpp"

namespace shardkeep {
namespace {

fs::path request_path(const RunPaths& paths, Request request) {
  return request == Request::save ? paths.save_request() : paths.stop_request();
}

/// A writer answers by emptying the file. Only the next writer removes it.
bool is_answered(const fs::path& path) { return read_file(path, 4096) == ""; }

[[noreturn]] void fail_unheard(const RunPaths& paths, std::string_view why) {
  const Json job = last_writer(paths).value("job_id", Json());
  if (!job.is_string()) fail_at(paths.root(), ErrorKind::io, "{}", why);
  fail_at(paths.root(), ErrorKind::io,
          "{0}. The last was Slurm job {1}; if that is queued or starting, end it with `scancel "
          "{1}`, or a chain with `scancel --name=CHAIN`",
          why, printable(job.get<std::string>()));
}

}  // namespace

bool send_request(const RunPaths& paths, Request request, double wait_seconds) {
  if (!fs::exists(paths.history()) && !fs::exists(paths.writer())) {
    fail_at(paths.root(), ErrorKind::absent, "there is no run here");
  }
  const Locking locking = probe_lock(paths);
  const Json token = last_writer(paths).value("token", Json());
  if (locking == Locking::taken || !token.is_string()) {
    fail_unheard(paths, "no job is writing this run");
  }
  const fs::path path = request_path(paths, request);
  replace_file(path, token.get<std::string>());
  for (const Stopwatch waited;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    const bool late = !(waited.seconds() < wait_seconds);
    // Without locks, only an answer shows that there is a job.
    const bool gone = probe_lock(paths) == Locking::taken ||
                      last_writer(paths).value("token", Json()) != token ||
                      (late && locking == Locking::unavailable);
    if (is_answered(path)) return true;
    if (gone) {
      remove_path(path);
      fail_unheard(paths, "the job ended before it took the request");
    }
    if (late) return false;
  }
}

bool take_request(const RunPaths& paths, const WriterLock& lock, Request request) {
  const fs::path path = request_path(paths, request);
  if (read_file(path, 4096) != lock.token()) return false;
  replace_file(path, "");
  return true;
}

void drop_requests(const RunPaths& paths) {
  for (const Request request : {Request::save, Request::stop})
    remove_path(request_path(paths, request));
}

}  // namespace shardkeep
