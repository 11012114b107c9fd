#include "store/hdf5/collective_sink.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/parallel.hpp"

namespace shardkeep {
namespace {

/// Each takes communicators, of which MPICH has about 2,000.
constexpr std::size_t max_open_files = 128;

/// MPI-IO may lose the cause of a write that has failed. Writing its end again shows what the
/// system says to that. Empty if it takes it.
std::string diagnose_failed_write(File& file, Extent extent) {
  try {
    file.write(0, "\x89HDF");  // The extent may be empty, and the signature never changes.
    const auto end = extent.bytes.last(std::min<std::size_t>(extent.bytes.size(), 4096));
    file.write(extent.end() - std::ssize(end), end);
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

/// The descriptor by which MPI-IO has opened a file, or -1. It is among the `likely` ones unless
/// another thread has opened or closed files meanwhile.
int descriptor_of_mpi_io(const File& own, std::span<const int> likely) {
  const fs::path all = "/proc/self/fd";
  std::error_code closed;
  const auto target_of = [&](int one) {
    return fs::read_symlink(all / std::to_string(one), closed);
  };
  const fs::path wanted = target_of(own.descriptor());
  if (wanted.empty()) return -1;
  const auto is_it = [&](int one) { return one != own.descriptor() && target_of(one) == wanted; };
  if (const auto found = std::ranges::find_if(likely, is_it); found != likely.end()) return *found;
  for (const auto& entry : fs::directory_iterator(all, closed)) {
    if (const int one = std::stoi(entry.path().filename()); is_it(one)) return one;
  }
  return -1;
}

/// MPI-IO does not always return from a collective call that fails on one rank. So each call runs
/// under the watchdog. The writer has a communicator of its own, since it works beside the
/// exchange.
class CollectiveWriter final : public FileWriter {
 public:
  CollectiveWriter(Comm& sinks_comm, std::span<FileStream::Target> targets, const Draft& draft)
      : sinks_timeout_(sinks_comm.timeout()),
        comm_(sinks_comm.handle(), draft.transfer.timeout_seconds, LogLevel::off),
        targets_(targets),
        hints_(draft.transfer.hints),
        profile_(draft.memory.profile),
        mpi_io_(draft.memory.mpi_io) {
    comm_.timeout().follow(sinks_timeout_);
    allow_open_files(targets.size() + 2 * std::min(targets.size(), max_open_files));
  }

  Calls start_round(Calls needed, bool failed) override {
    constexpr int failure = -1;
    if (failed) needed = {{failure, 0}};
    comm_.timeout().set_phase("save: write");
    Calls most = comm_.broadcast(comm_.reduce(std::move(needed), [](Calls& all, const Calls& more) {
      for (const auto [file, count] : more) all[file] = std::max(all[file], count);
    }));
    note_meeting();
    return most.contains(failure) ? Calls() : most;
  }

  int open(int file) override {
    if (!open_.contains(file)) {
      if (open_.size() == max_open_files) close_and_agree();
      if (!mpi_io_) learn_of_mpi_io(file);
    }
    if (!open_.contains(file)) open_collectively(file);
    return mpi_io_->counts_bytes ? open_.at(file).descriptor : -1;
  }

  void write(int file, Extent extent) override {
    File& own = targets_[file].file;
    try {
      comm_.timeout().guard([&] { open_.at(file).shared->write(extent); }, own.path().native());
    } catch (const Error& error) {
      const std::string diagnosis = diagnose_failed_write(own, extent);
      const bool is_news = error.cause().find(diagnosis) == std::string::npos;
      const Error failure(error.kind(), error.cause() + (is_news ? "; " + diagnosis : ""),
                          {.path = own.path()});
      // Without aggregators no rank waits for another's bytes.
      if (!mpi_io_->counts_bytes) suspect(failure);
      throw Error(failure);
    }
  }

  void close() override {
    FirstError errors;
    // MPI-IO ignores what its own `close` says, and a client may tell no other descriptor.
    if (profile_.is_shared()) errors.attempt([&] { sync_descriptors(); });
    (void)comm_.all(true);  // A rank that came early would spin inside MPI.
    note_meeting();
    for (auto& [file, open] : std::exchange(open_, {})) {
      try {
        guarded(file, [&] { open.shared->close(); });
      } catch (...) {
        errors.keep_current();
      }
    }
    if (errors.get()) throw Error(*errors.get());
  }

  [[nodiscard]] bool counts_bytes() const override { return !mpi_io_ || mpi_io_->counts_bytes; }

 private:
  struct Open {
    std::unique_ptr<hdf5::SharedFile> shared;
    int descriptor = -1;  // MPI-IO's, if it was found.
  };

  void open_collectively(int file) {
    const File& own = targets_[file].file;
    std::vector<int> candidates;
    comm_.run_phase("save: open", [&] { candidates = next_descriptors(own); });
    comm_.timeout().set_phase("save: write");
    Open open;
    FirstError errors;
    errors.attempt([&] {
      guarded(file, [&] {
        open.shared = std::make_unique<hdf5::SharedFile>(
            comm_.handle(), own.path(), hints_, needs_locks() ? nullptr : &*mpi_io_, profile_.kind);
      });
    });
    try {
      comm_.agree("save: open collectively", errors.get());
    } catch (const Error& error) {
      suspect(error);
      if (open.shared) FirstError().attempt([&] { guarded(file, [&] { open.shared->close(); }); });
      comm_.agree("save: give up");
      note_meeting();
      throw;
    }
    comm_.timeout().set_phase("save: write");
    open.descriptor = descriptor_of_mpi_io(own, candidates);
    open_[file] = std::move(open);
  }

  /// Aggregators cut a file where they like, so they may share pages.
  [[nodiscard]] bool needs_locks() const {
    return !profile_.is_shared() || !mpi_io_ || !mpi_io_->counts_bytes;
  }

  /// It takes an open file, and that has to be opened again if it can do without locks.
  void learn_of_mpi_io(int file) {
    open_collectively(file);
    hdf5::MpiIoTraits traits = open_.at(file).shared->traits();
    traits.counts_bytes = comm_.all(traits.counts_bytes) && comm_.all(writes_own_bytes(file));
    mpi_io_ = traits;
    if (!needs_locks()) close_and_agree();
  }

  /// Collective. Hints do not settle whether there are aggregators: a site can force them, and some
  /// releases read the hints wrongly. So this makes a trial write, with a file in memory in the
  /// place of each rank's real one.
  bool writes_own_bytes(int file) {
    const auto& [shared, descriptor] = open_.at(file);
    const std::int64_t mark = comm_.rank() + 1;
    const Extent piece{8 * mark, std::as_bytes(std::span(&mark, 1))};
    const int trial = ::memfd_create("shardkeep", MFD_CLOEXEC);
    const int real = ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    const bool ready =
        comm_.all(trial >= 0 && real >= 0 && ::dup3(trial, descriptor, O_CLOEXEC) >= 0);
    if (ready) FirstError().attempt([&] { guarded(file, [&] { shared->write(piece); }); });
    std::int64_t found = 0;
    const bool own =
        ready && ::pread(trial, &found, sizeof found, piece.offset) > 0 && found == mark;
    if (real >= 0 && ::dup3(real, descriptor, O_CLOEXEC) < 0)
      abort_job("a descriptor of MPI-IO was lost");
    for (const int one : {trial, real}) ::close(one);
    return own;
  }

  void sync_descriptors() const {
    std::vector<std::pair<int, int>> found;
    for (const auto& [file, open] : open_) {
      if (open.descriptor >= 0) found.emplace_back(file, open.descriptor);
    }
    in_parallel(found.size(), max_parallel_files, [&](auto i) {
      sync_descriptor(found[i].second, targets_[found[i].first].file.path());
    });
  }

  void close_and_agree() {
    comm_.run_phase("save: write", [&] { close(); });
  }

  template <class Call>
  void guarded(int file, Call call) {
    const fs::path& path = targets_[file].file.path();
    try {
      comm_.timeout().guard(call, path.native());
    } catch (...) {
      const Error error = current_error({.path = path});
      suspect(error);
      throw Error(error);
    }
  }

  /// This rank may wait for those that hang on either communicator.
  void suspect(const Error& cause) {
    comm_.timeout().suspect(cause);
    sinks_timeout_.suspect(cause);
  }
  void note_meeting() {
    comm_.timeout().note_meeting();
    sinks_timeout_.clear_suspicion();
  }

  ProgressTimeout& sinks_timeout_;
  Comm comm_;
  std::span<FileStream::Target> targets_;
  const hdf5::Hints& hints_;
  const FileSystemProfile& profile_;
  std::optional<hdf5::MpiIoTraits>& mpi_io_;
  std::map<int, Open> open_;
};

}  // namespace

std::unique_ptr<BlockSink> collective_sink(Comm& comm, const Draft& draft) {
  const auto make = [&](std::span<FileStream::Target> targets) {
    return std::make_unique<CollectiveWriter>(comm, targets, draft);
  };
  return file_sink(comm, draft, {make, mpi_has_threads()});
}

}  // namespace shardkeep
