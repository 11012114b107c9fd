#pragma once

#include <mpi.h>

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
#include "comm/progress_timeout.hpp"

namespace shardkeep {

/// Keeps the first failure of a rank that must go on taking part in collective work.
class FirstError {
 public:
  /// Runs `work` unless something has failed already. `site` is called only on a failure.
  template <class Work, class Site>
  void attempt(Work&& work, Site site) {
    if (error_) return;
    try {
      std::forward<Work>(work)();
    } catch (...) {
      error_ = current_error(site());
    }
  }
  template <class Work>
  void attempt(Work&& work) {
    attempt(std::forward<Work>(work), [] { return ErrorSite{}; });
  }

  /// Keeps the exception being handled, unless something has failed already.
  void keep_current() {
    if (!error_) error_ = current_error();
  }

  [[nodiscard]] const std::optional<Error>& get() const { return error_; }

 private:
  std::optional<Error> error_;
};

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

/// A private copy of a communicator. Every call but the accessors is collective.
class Comm {
 public:
  Comm(MPI_Comm parent, double timeout_seconds);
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

  /// Runs local work on every rank, then agrees on its outcome.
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
    run_phase(phase, [&] { is_root() ? std::forward<Work>(work)() : void(); }, fingerprint);
  }

  /// The same, and gives every rank the bytes that `work` returns.
  template <class Work>
  [[nodiscard]] std::string from_root(std::string_view phase, Work&& work,
                                      std::string_view fingerprint = {}) {
    std::string result;
    on_root(phase, [&] { result = std::forward<Work>(work)(); }, fingerprint);
    return broadcast(std::move(result));
  }

  [[nodiscard]] bool all(bool mine);
  [[nodiscard]] std::string broadcast(std::string bytes, int root = 0);
  /// Every rank's bytes, joined in rank order: on rank 0 alone, or on all.
  [[nodiscard]] std::string gather(std::string_view mine);
  [[nodiscard]] std::string all_gather(std::string_view mine);
  /// Sends `outgoing[r]` to rank r. Returns what came, joined in rank order.
  [[nodiscard]] std::string all_to_all(const std::vector<std::string>& outgoing);
  /// All ranks' items, sorted and without repeats. No rank ever holds the repeats of all.
  [[nodiscard]] std::vector<std::string> unite(const std::vector<std::string>& mine);

  /// The rank that collects what the others say about `key`. Local.
  [[nodiscard]] int home_of(std::string_view key) const;

  /// Waits for a request of this communicator. Local.
  void wait(MPI_Request& request);
  /// Keeps the communicator and the buffers of its unfinished requests for ever. Local.
  void abandon(std::shared_ptr<void> buffers);

 private:
  [[nodiscard]] std::vector<int> all_sizes(std::size_t mine);

  MPI_Comm handle_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  std::optional<ProgressTimeout> timeout_;
};

/// Runs an action at the start of `MPI_Finalize`, if this still exists then. Of several, the one
/// that was made last runs first.
class BeforeFinalize {
 public:
  explicit BeforeFinalize(std::function<void()> action);
  BeforeFinalize(const BeforeFinalize&) = delete;
  BeforeFinalize& operator=(const BeforeFinalize&) = delete;
  ~BeforeFinalize();

 private:
  std::function<void()> action_;
  int key_ = MPI_KEYVAL_INVALID;
};

[[nodiscard]] bool mpi_is_running();
[[nodiscard]] bool mpi_has_threads();

}  // namespace shardkeep
