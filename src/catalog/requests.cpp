#include "catalog/requests.hpp"

#include <thread>

#include "base/client_cache.hpp"
#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/folder.hpp"

namespace shardkeep {
namespace {

fs::path request_path(const RunPaths& paths, Request request) {
  return request == Request::save ? paths.save_request() : paths.stop_request();
}

/// A writer answers by emptying the file. Only the next writer removes it.
bool is_answered(const fs::path& path) { return read_file(path, 4096) == ""; }

[[noreturn]] void fail_unheard(const RunPaths& paths, std::string_view why) {
  const std::string job = last_writer(paths).job_id;
  if (job.empty()) fail_at(paths.root(), ErrorKind::io, "{}", why);
  fail_at(paths.root(), ErrorKind::io,
          "{0}. The last was Slurm job {1}; if that is queued or starting, end it with `scancel "
          "{1}`, or a chain with `scancel --name=CHAIN`",
          why, printable(job));
}

}  // namespace

bool send_request(const RunPaths& paths, Request request, double wait_seconds) {
  using enum WriterWatch::Verdict;
  if (!exists_now(paths.history()) && !exists_now(paths.writer())) {
    fail_at(paths.root(), ErrorKind::absent, "there is no run here");
  }
  WriterWatch watch(paths);
  if (watch.look(probe_lock(paths)) == gone || watch.writer().token.empty())
    fail_unheard(paths, "no job is writing this run");
  const std::string token = watch.writer().token;
  const fs::path path = request_path(paths, request);
  replace_file(path, token);
  for (const Stopwatch waited;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    const bool late = !(waited.seconds() < wait_seconds);
    const Locking locking = probe_lock(paths);
    const auto verdict = watch.look(locking);
    const bool has_ended = verdict == gone || watch.writer().token != token;
    if (has_ended) outwait_cache(paths.root());  // Its last act may be the answer.
    if (is_answered(path)) return true;
    if (has_ended) {
      remove_path(path);
      fail_unheard(paths, "the job ended before it took the request");
    }
    if (late && (verdict == alive || locking == Locking::refused)) return false;
  }
}

bool take_request(const RunPaths& paths, const WriterLock& lock, Request request) {
  const fs::path path = request_path(paths, request);
  if (read_file(path, 4096) != lock.token()) return false;
  lock.replace(path, "");
  return true;
}

void drop_requests(const RunPaths& paths) {
  for (const Request request : {Request::save, Request::stop})
    remove_path(request_path(paths, request));
}

}  // namespace shardkeep
