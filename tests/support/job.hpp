// What the tests under mpirun share.
#pragma once

#include <chrono>
#include <optional>
#include <thread>

#include "support/checks.hpp"

namespace test {

/// A barrier that leaves the cores to the ranks that are working.
inline void idle_barrier() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int done = 0; done == 0; std::this_thread::sleep_for(std::chrono::microseconds(200))) {
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
}

/// Runs `action` on rank 0 while the others wait.
template <class Action>
void on_rank_0(Action action) {
  idle_barrier();
  if (rank_in() == 0) action();
  idle_barrier();
}

/// Runs `action(comm)` as a job of the first `ranks` ranks.
template <class Action>
void on_ranks(int ranks, Action action) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank_in() < ranks ? 0 : MPI_UNDEFINED, 0, &comm);
  if (comm != MPI_COMM_NULL) {
    action(comm);
    MPI_Comm_free(&comm);
  }
  idle_barrier();
}

inline std::string from_rank_0(std::string text) {
  auto size = static_cast<int>(text.size());
  MPI_Bcast(&size, 1, MPI_INT, 0, MPI_COMM_WORLD);
  text.resize(size);
  MPI_Bcast(text.data(), size, MPI_CHAR, 0, MPI_COMM_WORLD);
  return text;
}

/// Like `require_error`, and the message must be the same on all ranks.
template <class Action>
sk::Error require_shared_error(sk::ErrorKind kind, const std::vector<std::string>& words,
                               Action action) {
  sk::Error error = require_error(kind, words, action);
  REQUIRE(from_rank_0(error.what()) == error.what());
  return error;
}

/// The path of a run folder that does not exist yet, the same on all ranks.
class TempRun : public fs::path {
 public:
  TempRun() {
    if (rank_in() == 0) folder_.emplace();
    assign(from_rank_0(folder_ ? folder_->path() / "run" : ""));
  }
  TempRun(const TempRun&) = delete;
  TempRun& operator=(const TempRun&) = delete;
  ~TempRun() {
    if (std::uncaught_exceptions() == 0) idle_barrier();
  }

  [[nodiscard]] std::string at(const std::string& selector) const {
    return string() + "@" + selector;
  }
  [[nodiscard]] fs::path version(int number) const {
    const std::string digits = std::to_string(number);
    return *this / "versions" / ("v" + std::string(8 - digits.size(), '0') + digits);
  }

 private:
  std::optional<TempFolder> folder_;
};

/// Opens the run, saves once, and closes it.
inline sk::Version save_once(const fs::path& run, const sk::State& state, std::int64_t step = 1,
                             MPI_Comm comm = MPI_COMM_WORLD) {
  sk::Checkpointer ckpt(comm, run, small_options());
  const sk::Version version = ckpt.save(state, step);
  ckpt.close();
  return version;
}

/// Restores through a Reader, and requires that there was something to restore.
inline sk::Restored read_into(const std::string& address, const sk::State& state,
                              const sk::Load& load = {}, MPI_Comm comm = MPI_COMM_WORLD) {
  auto restored = sk::Reader(comm, address, small_reader()).restore(state, load);
  REQUIRE(restored.has_value());
  return std::move(restored).value_or(sk::Restored{});
}

/// A component that is one JSON value.
struct Value {
  sk::Json json;

  [[nodiscard]] sk::Json state_dict() const { return json; }
  void load_state_dict(const sk::Json& stored) { json = stored; }
};

}  // namespace test
