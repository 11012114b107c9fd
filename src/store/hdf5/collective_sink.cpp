#include "store/hdf5/collective_sink.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include "store/hdf5/shared_file.hpp"

namespace shardkeep {
namespace {

/// MPI-IO loses the cause of a write that has failed. Writing the ends of its extents again shows
/// what the system says to them. Empty if it takes them.
std::string diagnose_failed_write(File& file, std::span<const Extent> extents) {
  try {
    file.write(0, "\x89HDF");  // This rank may have no extents, and the signature never changes.
    for (const Extent& extent : extents) {
      const auto end = extent.bytes.last(std::min<std::size_t>(extent.bytes.size(), 4096));
      file.write(extent.end() - std::ssize(end), end);
    }
    return {};
  } catch (const Error& error) {
    return error.cause();
  }
}

/// MPI-IO needs a few descriptors, and must not run out of them inside a collective call. Returns
/// those that the system hands out next.
std::vector<int> next_descriptors(const File& file) {
  constexpr std::size_t needed = 8;
  std::vector<int> free;
  for (int one = 0;
       free.size() < needed && (one = ::fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0)) >= 0;)
    free.push_back(one);
  const int cause = errno;
  for (const int one : free) ::close(one);
  errno = cause;
  if (free.size() < needed) fail_system(file.path(), "open for MPI-IO");
  return free;
}

/// HDF5 does not always return from a collective call that fails on one rank. So each call runs
/// under the watchdog.
class CollectiveWriter final : public FileWriter {
 public:
  CollectiveWriter(Comm& comm, File& file, const Draft& draft, bool direct)
      : comm_(comm), file_(file) {
    std::vector<int> candidates;
    comm.run_phase("save: open", [&] { candidates = next_descriptors(file); });
    comm.timeout().set_phase("save: write");
    FirstError errors;
    errors.attempt([&] {
      guarded([&] { shared_.emplace(comm.handle(), file.path(), draft.transfer.hints); });
    });
    try {
      comm.agree("save: open collectively", errors.get());
    } catch (const Error& error) {
      comm.timeout().suspect(error);
      if (shared_) FirstError().attempt([&] { close(); });
      comm.agree("save: give up");
      throw;
    }
    if (!direct) return;
    const auto found =
        std::ranges::find_if(candidates, [&](int one) { return file.is_behind(one); });
    if (found != candidates.end()) descriptor_ = *found;
    std::optional<bool>& aggregates = draft.memory.mpi_io_aggregates;
    if (!aggregates && comm.all(descriptor_ >= 0)) aggregates = !comm.all(writes_own_bytes());
    if (aggregates.value_or(true)) descriptor_ = -1;
  }

  [[nodiscard]] int descriptor() const override { return descriptor_; }

  void write(std::span<const Extent> extents) override {
    std::string diagnosis;
    const auto on_failure = [&] {
      diagnosis = diagnose_failed_write(file_, extents);
      comm_.timeout().suspect(failure(diagnosis));
    };
    try {
      guarded([&] { shared_->write(extents, on_failure); });
    } catch (const Error&) {
      throw failure(diagnosis);
    }
    // A rank that has given up brings no bytes. Any other has got over an earlier failure.
    if (!extents.empty()) comm_.timeout().clear_suspicion();
  }

  void close() override {
    (void)comm_.all(true);  // A rank that came early would spin inside MPI.
    guarded([&] { shared_->close(); });
  }

 private:
  /// The exception being handled.
  [[nodiscard]] Error failure(const std::string& diagnosis = {}) const {
    const Error error = current_error({.path = file_.path()});
    return {error.kind(), error.cause() + (diagnosis.empty() ? "" : "; " + diagnosis),
            error.site()};
  }

  template <class Call>
  void guarded(Call call) {
    try {
      comm_.timeout().guard(call, file_.path().native());
    } catch (...) {
      comm_.timeout().suspect(failure());
      throw failure();
    }
  }

  /// Collective. An aggregator writes from buffers of its own, which direct I/O would refuse. Hints
  /// do not say whether there is one: a site can force it, and some releases read them wrongly. So
  /// this makes a trial write, with a file in memory in the place of each rank's real one.
  bool writes_own_bytes() {
    constexpr std::int64_t stride = 16 << 10;  // Too far apart for data sieving.
    const std::int64_t mark = comm_.rank() + 1;

    const std::array twice{mark, mark};
    const std::array<Extent, 2> pieces{
        {{8 * mark, std::as_bytes(std::span(twice).first(1))},
         {8 * (mark + comm_.size()) + stride, std::as_bytes(std::span(twice).last(1))}}};
    const int trial = ::memfd_create("shardkeep", MFD_CLOEXEC);
    const int real = ::fcntl(descriptor_, F_DUPFD_CLOEXEC, 0);
    bool own = comm_.all(trial >= 0 && real >= 0 && ::dup3(trial, descriptor_, O_CLOEXEC) >= 0);
    if (own) FirstError().attempt([&] { guarded([&] { shared_->write(pieces, [] {}); }); });
    for (const Extent& piece : pieces) {
      std::int64_t found = 0;
      own = own && ::pread(trial, &found, sizeof found, piece.offset) > 0 && found == mark;
    }
    if (real >= 0 && ::dup3(real, descriptor_, O_CLOEXEC) < 0)
      abort_job("a descriptor of MPI-IO was lost");
    for (const int one : {trial, real}) ::close(one);
    return own;
  }

  Comm& comm_;
  File& file_;
  std::optional<hdf5::SharedFile> shared_;
  int descriptor_ = -1;
};

}  // namespace

std::unique_ptr<BlockSink> collective_sink(Comm& comm, const Draft& draft) {
  const auto open = [&comm, draft](File& file, bool direct) {
    return std::make_unique<CollectiveWriter>(comm, file, draft, direct);
  };
  return file_sink(comm, draft, {open, mpi_has_threads()});
}

}  // namespace shardkeep
