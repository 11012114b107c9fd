#include <thread>

#include <shardkeep/reader.hpp>

#include "base/hash.hpp"
#include "base/log.hpp"
#include "catalog/marks.hpp"
#include "job/loading.hpp"
#include "policy/launcher.hpp"
#include "store/folder/verify.hpp"

namespace shardkeep {

class Reader::Impl {
 public:
  Impl(MPI_Comm comm, const std::string& address, const ReaderOptions& options)
      : comm_(comm, options.transfer.timeout_seconds, options.log.level),
        log_(options.log, comm_.rank()),
        scratch_(options.transfer.budget_bytes) {
    comm_.run_phase(
        "open a reader",
        [&] {
          require_connected(comm);
          check_transfer(options.transfer);
        },
        fmt::format("{}, {}", address, transfer_fingerprint(options.transfer)));
    place_ = share_address(comm_, address, options.s3);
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
    version_ = found->restored.version;
    return std::move(found->restored);
  }

  std::optional<Version> wait_for_newer(double timeout_seconds) {
    constexpr double poll_seconds = 0.2;
    const Stopwatch waited;
    for (;;) {
      const auto [current, left] = comm_.from_root("wait for a version", [&] {
        const Catalog catalog(run());
        if (catalog.is_single_version()) {
          fail_at(run().root(), ErrorKind::misuse,
                  "it is one version, and will never have a newer one");
        }
        return std::pair{catalog.history().current, timeout_seconds - waited.seconds()};
      });
      if (current > version_) {
        place_.search.selector = std::to_string(current);
        return version_ = current;
      }
      if (!(left > 0)) return std::nullopt;
      std::this_thread::sleep_for(std::chrono::duration<double>(std::min(left, poll_seconds)));
    }
  }

  /// Runs `write(paths, owner, version)` on rank 0.
  template <class Write>
  void mark(std::string_view phase, Write write) {
    comm_.on_root(phase, [&] {
      if (version_ == 0) fail(ErrorKind::misuse, "wait for a version or restore one first");
      Catalog(run()).require_run();
      if (run().storage()->is_remote())
        fail(ErrorKind::misuse, "pins and metrics need a folder, and not a bucket");
      write(run(), owner_, version_);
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

  HomeProcess home;

 private:
  [[nodiscard]] const RunPaths& run() const { return place_.search.folder->paths(); }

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
  bool warned_ = false;
  std::string owner_ = random_id();
};

Reader::Reader(MPI_Comm comm, const std::string& address, const ReaderOptions& options)
    : impl_(std::make_unique<Impl>(comm, address, options)) {}
Reader::Reader(Reader&&) noexcept = default;
Reader& Reader::operator=(Reader&&) noexcept = default;
Reader::~Reader() { forget_if_inherited(impl_); }

Reader::Impl& Reader::impl() const {
  if (!impl_) fail(ErrorKind::misuse, "the Reader has been moved from");
  return *impl_;
}

std::optional<VersionInfo> Reader::info() { return impl().info(); }

std::optional<Restored> Reader::restore(const State& state, const Load& load) {
  return impl().restore(state, load);
}

std::optional<Version> Reader::wait_for_newer(std::chrono::duration<double> timeout) {
  return impl().wait_for_newer(timeout.count());
}

void Reader::pin(std::chrono::duration<double> expiry) {
  impl().mark("pin", [&](const RunPaths& paths, const std::string& owner, Version version) {
    pin_version(paths, owner, version, expiry.count());
  });
}

void Reader::unpin() {
  impl().mark("unpin", [](const RunPaths& paths, const std::string& owner, Version) {
    remove_pin(paths, owner);
  });
}

void Reader::attach_metrics(const Json& metrics) {
  impl().mark("attach metrics", [&](const RunPaths& paths, const std::string&, Version version) {
    add_metrics(paths, version, metrics);
  });
}

Verification Reader::verify(const Progress& progress) { return impl().verify(progress); }

}  // namespace shardkeep
