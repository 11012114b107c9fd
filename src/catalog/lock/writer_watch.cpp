#include "catalog/lock/writer_watch.hpp"

#include <algorithm>

#include "base/client_cache.hpp"
#include "base/file_system.hpp"
#include "base/process_id.hpp"
#include "catalog/lock/lease.hpp"

namespace shardkeep {
namespace {

/// Long enough for a writer that is well to be heard.
double few_beats_seconds(const WriterRecord& writer) {
  return 3 * writer.lease_seconds / heartbeats_per_lease;
}

}  // namespace

WriterWatch::Verdict WriterWatch::look(Locking locking) {
  // A look that the file server holds up says nothing of the writer, which it holds up as well.
  constexpr double longest_look_seconds = 0.25;
  silent_seconds_ += std::min(since_look_.seconds(), longest_look_seconds);
  since_look_.restart();
  if (WriterRecord writer = last_writer(paths_); writer.token != writer_.token) {
    *this = WriterWatch(paths_);
    writer_ = std::move(writer);
  }

  const bool refused = locking == Locking::refused;
  const Life life = life_of(writer_.process);
  if (refused && life == Life::running) return Verdict::alive;
  if (!refused && life == Life::ended) return Verdict::gone;
  // A writer has no lease before it has made one, which takes room, or after it has closed.
  if (writer_.token.empty() || !exists_now(paths_.lease(writer_.token)))
    return refused ? Verdict::alive : Verdict::gone;

  const auto heartbeat = read_heartbeat(paths_, writer_.token);
  if (const auto earlier = std::exchange(heartbeat_, heartbeat); earlier != heartbeat) {
    has_beaten_ = earlier && !heartbeat.empty();
    silent_seconds_ = 0;
  }
  if (silent_seconds_ < few_beats_seconds(writer_))
    return has_beaten_ ? Verdict::alive : Verdict::unknown;
  return silent_seconds_ < patience_seconds(locking) ? Verdict::unknown : Verdict::gone;
}

double WriterWatch::patience_seconds(Locking locking) const {
  if (locking == Locking::refused) return writer_.lease_seconds;
  const bool lock_would_show = locking == Locking::taken &&
                               (kind_of_file_system(paths_.root()) == FileSystemKind::local_disk ||
                                exists_now(paths_.shared_lock_mark(writer_.token)));
  // The time in the heartbeat says nothing, since either host's clock may have been set.
  return lock_would_show ? few_beats_seconds(writer_) : writer_.lease_seconds;
}

}  // namespace shardkeep
