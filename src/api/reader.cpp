#include <thread>

#include <shardkeep/reader.hpp>

#include "base/hash.hpp"
#include "base/interrupt.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"
#include "catalog/hold.hpp"
#include "catalog/marks.hpp"
#include "job/loading.hpp"
#include "policy/launcher.hpp"
#include "store/folder/verify.hpp"

namespace shardkeep {

class Reader::Impl {
 public:
  Impl(std::optional<MPI_Comm> comm, const std::string& address, const ReaderOptions& options)
      : comm_(comm, options.transfer.timeout_seconds, options.log.level),
        log_(options.log, comm_.rank()),
        scratch_(options.transfer.budget_bytes) {
    comm_.run_phase(
        "open a reader",
        [&] {
          if (comm) require_connected(*comm);
          require_sound_settings();
          check_transfer(options.transfer);
        },
        fmt::format("{}, {}", address, transfer_fingerprint(options.transfer)));
    place_ = share_address(comm_, address, options.s3);
    names_version_ = !place_.search.selector.empty();
  }

  std::optional<VersionInfo> info() {
    auto version = share_version(comm_, "read the manifest",
                                 [&] { return locate(run(), place_.search.selector); });
    if (!version) return std::nullopt;
    return static_cast<VersionInfo&&>(version->manifest);
  }

  std::optional<Restored> restore(const State& state, const Load& load) {
    comm_.agree("restore", {}, load_fingerprint(load));
    auto found = load_newest(comm_, place_, state,
                             {load, Scope::everything, OtherComponents::skipped}, scratch_, log_);
    if (!found) {
      warn_if_no_folder();
      return std::nullopt;
    }
    if (!seen_.contains(found->restored.version)) seen_.add(1, found->restored.version);
    version_ = found->restored.version;
    return std::move(found->restored);
  }

  std::optional<Version> wait_for_newer(double timeout_seconds) {
    const auto version = wait_for(timeout_seconds, [&](const Catalog& catalog) {
      return catalog.history().current > version_ ? catalog.history().current : 0;
    });
    if (version) seen_.add(1, *version);
    return version;
  }

  std::optional<Version> wait_for_next(double timeout_seconds, double hold_seconds) {
    const auto hold_from = [&](Version first) {
      if (hold_ && hold_->is_for(first, hold_seconds)) return;
      hold_.reset();  // Its mark stays until the new one replaces it.
      hold_.emplace(run(), owner(), first, hold_seconds);
    };
    comm_.on_root("hold the versions", [&] {
      if (names_version_)
        fail(ErrorKind::misuse, "wait_for_next needs a Reader of a whole run, with no @");
      require_marks();
    });
    return wait_for(timeout_seconds, [&](const Catalog& catalog) {
      const History& history = catalog.history();
      const auto is_next = [&](Version one) {
        return !seen_.contains(one) && history.is_live(one);
      };
      hold_from(version_ + 1);
      Version next = 0;
      if (history.sequence != exhausted_sequence_) {
        const auto versions = catalog.versions();
        const auto found = std::ranges::find_if(versions, is_next);
        const bool is_current_new = history.current > 0 && is_next(history.current);
        next = found != versions.end() ? *found : is_current_new ? history.current : 0;
        if (next == 0) exhausted_sequence_ = history.sequence;
      }
      if (next > 0 && next <= version_) hold_from(next);  // A switch has brought it back.
      return next;
    });
  }

  /// Runs `write(paths, owner, version)` on rank 0.
  template <class Write>
  void mark(std::string_view phase, Write write) {
    comm_.on_root(phase, [&] {
      if (version_ == 0) fail(ErrorKind::misuse, "wait for a version or restore one first");
      require_marks();
      if (!run_id_.empty() && Catalog(run()).history().run_id != run_id_)
        fail_at(run().root(), ErrorKind::absent, "the run that had version {} is gone", version_);
      write(run(), owner(), version_);
    });
  }

  void unpin() {
    comm_.on_root("unpin", [&] {
      require_marks();
      hold_.reset();
      remove_pins(run(), owner());
    });
  }

  Verification verify(const Progress& progress) {
    std::vector<Damage> damage;
    auto version = share_version(
        comm_, "verify", [&] { return locate_to_verify(run(), place_.search.selector, damage); });
    if (!version) return verification_of({}, comm_.all_gather(std::move(damage)));
    version->storage = run().storage();
    FolderSource source(std::move(*version));
    comm_.run_phase("verify: read", [&] {
      std::ranges::move(find_damage(source, {comm_.rank(), comm_.size()}, progress),
                        std::back_inserter(damage));
    });
    return verification_of(source.info(), comm_.all_gather(std::move(damage)));
  }

  /// A child has neither its parent's MPI, nor its connections, nor its threads.
  [[nodiscard]] bool survives_fork() const {
    return comm_.handle() == MPI_COMM_NULL && !run().storage()->is_remote() &&
           (!hold_ || !hold_->home.in_forked_child());
  }

  HomeProcess home;

 private:
  [[nodiscard]] const RunPaths& run() const { return place_.search.folder->paths(); }

  [[nodiscard]] std::string owner() const { return fmt::format("{}-{}", id_, ::getpid()); }

  void require_marks() const {
    if (run().storage()->is_remote())
      fail(ErrorKind::misuse, "pins, holds and metrics need a folder, and not a bucket");
    Catalog(run()).require_run();
  }

  /// Until `choose(catalog)`, on rank 0, gives a version and not 0.
  template <class Choose>
  std::optional<Version> wait_for(double timeout_seconds, Choose choose) {
    constexpr double poll_seconds = 0.2;
    const Stopwatch waited;
    for (;;) {
      std::pair<Version, double> seen;
      comm_.run_phase("wait for a version", [&] {
        fail_if_interrupted();
        if (!comm_.is_root()) return;
        const Catalog catalog(run());
        if (catalog.is_single_version()) {
          fail_at(run().root(), ErrorKind::misuse,
                  "it is one version, and will never have a newer one");
        }
        follow_run(catalog.history().run_id);
        seen = {choose(catalog), timeout_seconds - waited.seconds()};
      });
      const auto [chosen, left] = comm_.broadcast(seen);
      if (chosen > 0) {
        seen_.add(chosen, chosen);
        place_.search.selector = std::to_string(chosen);
        return version_ = chosen;
      }
      if (!(left > 0)) return std::nullopt;
      std::this_thread::sleep_for(std::chrono::duration<double>(std::min(left, poll_seconds)));
    }
  }

  /// A run that is deleted and started anew numbers its versions from 1 again.
  void follow_run(const std::string& id) {
    if (id.empty() || id == run_id_ || std::exchange(run_id_, id).empty()) return;
    if (version_ > 0) {
      log_.warning("{} has been started anew, and is read from its oldest version",
                   run().root().string());
    }
    version_ = 0;
    seen_ = {};
    exhausted_sequence_ = -1;
    hold_.reset();
  }

  /// A mistyped path looks like a run that has not started, for which an evaluator may be waiting.
  void warn_if_no_folder() {
    if (!comm_.is_root() || std::exchange(warned_, true)) return;
    std::error_code unknown;
    if (!run().storage()->is_remote() && fs::exists(run().history(), unknown)) return;
    log_.warning("nothing was restored: there is no run at {}", run().root().string());
  }

  Comm comm_;
  Log log_;
  Scratch scratch_;
  Place place_;
  Version version_ = 0;
  bool names_version_ = false;
  bool warned_ = false;
  // Only rank 0's of these count.
  VersionSet seen_;                       // Or passed over on purpose.
  std::int64_t exhausted_sequence_ = -1;  // At this sequence of the history, all had been seen.
  std::string run_id_;
  std::string id_ = random_id();
  std::optional<Hold> hold_;  // On rank 0.
};

Reader::Reader(MPI_Comm comm, const std::string& address, const ReaderOptions& options)
    : impl_(std::make_unique<Impl>(comm, address, options)) {}
Reader::Reader(const std::string& address, const ReaderOptions& options)
    : impl_(std::make_unique<Impl>(std::nullopt, address, options)) {}
Reader::Reader(Reader&&) noexcept = default;
Reader& Reader::operator=(Reader&&) noexcept = default;
Reader::~Reader() { forget_if_inherited(impl_); }

Reader::Impl& Reader::impl() const {
  if (!impl_) fail(ErrorKind::misuse, "the Reader has been moved from");
  if (impl_->home.in_forked_child() && !impl_->survives_fork())
    fail(ErrorKind::misuse, "a forked child cannot use this Reader of its parent; make a new one");
  return *impl_;
}

std::optional<VersionInfo> Reader::info() { return impl().info(); }

std::optional<Restored> Reader::restore(const State& state, const Load& load) {
  return impl().restore(state, load);
}

std::optional<Version> Reader::wait_for_newer(std::chrono::duration<double> timeout) {
  return impl().wait_for_newer(timeout.count());
}

std::optional<Version> Reader::wait_for_next(std::chrono::duration<double> timeout,
                                             std::chrono::duration<double> hold) {
  return impl().wait_for_next(timeout.count(), hold.count());
}

void Reader::pin(std::chrono::duration<double> expiry) {
  impl().mark("pin", [&](const RunPaths& paths, const std::string& owner, Version version) {
    pin_version(paths, owner, version, expiry.count());
  });
}

void Reader::unpin() { impl().unpin(); }

void Reader::attach_metrics(const Json& metrics) {
  impl().mark("attach metrics", [&](const RunPaths& paths, const std::string&, Version version) {
    add_metrics(paths, version, metrics);
  });
}

Verification Reader::verify(const Progress& progress) { return impl().verify(progress); }

}  // namespace shardkeep
