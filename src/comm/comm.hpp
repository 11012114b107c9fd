#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/progress.hpp"
#include "base/wire.hpp"
#include "comm/mpi_runtime.hpp"
#include "comm/progress_timeout.hpp"

namespace shardkeep {

/// Paces a loop that polls: it yields at first, and sleeps once the wait has grown long.
class Backoff {
 public:
  explicit Backoff(double eager_seconds) : eager_seconds_(eager_seconds) {}
  void reset() { idle_.restart(); }
  void operator()() const;

 private:
  double eager_seconds_;
  Stopwatch idle_;
};

/// A private copy of a communicator. Every call but the accessors is collective. Values travel
/// along a binary tree, so a rank has at most three partners however large the job is.
class Comm {
 public:
  /// Without a `parent` it is this process alone, and calls no MPI. It then has no `handle`.
  Comm(std::optional<MPI_Comm> parent, double timeout_seconds, LogLevel level = LogLevel::warning);
  Comm(const Comm&) = delete;
  Comm& operator=(const Comm&) = delete;
  ~Comm();

  [[nodiscard]] MPI_Comm handle() const { return handle_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool is_root() const { return rank_ == 0; }

  [[nodiscard]] ProgressTimeout& timeout() { return *timeout_; }

  /// A barrier with a verdict. If any rank gives an error, all throw that of the lowest such rank.
  /// If the ranks are in different phases or give different `fingerprint`, all throw `misuse`. Each
  /// operation starts with one, so that ranks in different operations find out.
  void agree(std::string_view phase, const std::optional<Error>& error = {},
             std::string_view fingerprint = {});

  /// Runs `work`, which is not collective, on every rank, then agrees on its outcome.
  template <class Work>
  void run_phase(std::string_view phase, Work&& work, std::string_view fingerprint = {}) {
    FirstError outcome;
    {
      timeout_->set_phase(phase);
      const ProgressListener listener([this] { timeout_->note_progress(); });
      outcome.attempt(std::forward<Work>(work));
    }
    agree(phase, outcome.get(), fingerprint);
  }

  /// Runs `work` on rank 0, then agrees on its outcome.
  template <class Work>
  void on_root(std::string_view phase, Work&& work, std::string_view fingerprint = {}) {
    run_phase(
        phase,
        [&] {
          if (is_root()) std::forward<Work>(work)();
        },
        fingerprint);
  }

  /// The same, and gives every rank what `work` returns.
  template <class Work>
  [[nodiscard]] auto from_root(std::string_view phase, Work&& work,
                               std::string_view fingerprint = {}) {
    std::invoke_result_t<Work> result{};
    on_root(phase, [&] { result = std::forward<Work>(work)(); }, fingerprint);
    return broadcast(std::move(result));
  }

  [[nodiscard]] bool all(bool mine) { return least({mine ? 1U : 0U})[0] == 1; }
  [[nodiscard]] bool all_equal(std::uint64_t mine);

  /// Gives every rank the value of rank 0.
  template <class T>
  [[nodiscard]] T broadcast(T value) {
    if (size_ == 1) return value;
    const std::string bytes = is_root() ? wire::pack(value) : receive(parent_);
    for (const int child : children_) send(child, bytes);
    if (is_root()) return value;
    return wire::unpack<T>(bytes);
  }

  /// `merge(value, later)` adds what some higher ranks have to a value. Rank 0 gets the result.
  template <class T, class Merge>
  [[nodiscard]] T reduce(T value, Merge merge) {
    for (const int child : children_) merge(value, wire::unpack<T>(receive(child)));
    if (is_root()) return value;
    send(parent_, wire::pack(value));
    return {};
  }

  /// Every rank's items, joined in rank order: on rank 0 alone, or on all.
  template <class T>
  [[nodiscard]] std::vector<T> gather(std::vector<T> mine) {
    return reduce(std::move(mine), [](std::vector<T>& all, std::vector<T> later) {
      std::ranges::move(later, std::back_inserter(all));
    });
  }
  template <class T>
  [[nodiscard]] std::vector<T> all_gather(std::vector<T> mine) {
    return broadcast(gather(std::move(mine)));
  }

  /// All ranks' items without repeats. Each rank gives its own so, and sorted.
  template <class T>
  [[nodiscard]] std::vector<T> unite(std::vector<T> mine) {
    return broadcast(reduce(std::move(mine), [](std::vector<T>& all, const std::vector<T>& later) {
      std::vector<T> both;
      std::ranges::set_union(all, later, std::back_inserter(both));
      all = std::move(both);
    }));
  }

  /// Sends `outgoing[r]` to rank r. Returns what came, joined in rank order.
  [[nodiscard]] std::string all_to_all(const std::vector<std::string>& outgoing);

  /// Waits for a request of this communicator. Not collective.
  void wait(MPI_Request& request);
  /// Keeps the communicator and the buffers of its unfinished requests for ever. Not collective.
  void abandon(std::shared_ptr<void> buffers);

 private:
  using Numbers = std::array<std::uint64_t, 3>;

  /// The least of each number over all ranks.
  [[nodiscard]] Numbers least(Numbers mine);
  void send(int peer, std::string_view bytes);
  [[nodiscard]] std::string receive(int peer);

  MPI_Comm handle_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  int parent_ = -1;
  std::vector<int> children_;  // The ranks below each follow it without a gap.
  std::optional<ProgressTimeout> timeout_;
};

}  // namespace shardkeep
