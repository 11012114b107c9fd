#include <shardkeep/reader.hpp>

#include "base/log.hpp"
#include "base/wire.hpp"
#include "engine/restore.hpp"
#include "engine/verify.hpp"
#include "job/checking.hpp"

namespace shardkeep {

class Reader::Impl {
 public:
  Impl(MPI_Comm comm, const std::string& address, const ReaderOptions& options)
      : comm_(comm), log_(options.log, comm_.rank()), scratch_(options.transfer.budget_bytes) {
    comm_.together(
        "open a reader",
        [&] {
          check_transfer(options.transfer);
          address_ = Address::parse(address);
        },
        fmt::format("{}, {}", address, transfer_terms(options.transfer)));
  }

  std::optional<VersionInfo> info() {
    const auto source = share_version(comm_, "read the manifest", [&] { return locate(address_); });
    if (!source) return std::nullopt;
    return static_cast<const VersionInfo&>(source->info());
  }

  std::optional<Restored> restore(const State& state, const Load& load) {
    const auto source =
        share_version(comm_, "restore", [&] { return locate(address_); }, load_terms(load));
    if (!source) return std::nullopt;
    return restore_state(comm_, *source, state, load, OtherComponents::skipped, scratch_);
  }

  Verification verify(const Progress& progress) {
    std::vector<Damage> damage;
    const auto source =
        share_version(comm_, "verify", [&] { return locate_to_verify(address_, damage); });
    comm_.together("verify: read", [&] {
      if (!source) return;
      std::ranges::move(find_damage(*source, {comm_.rank(), comm_.size()}, progress),
                        std::back_inserter(damage));
    });
    std::string mine;
    for (const Damage& one : damage) mine += wire::pack(one.path, one.tensor, one.cause);
    const auto texts = wire::unpack_all<std::string>(comm_.all_gather(mine));
    damage.clear();
    for (std::size_t i = 0; i < texts.size(); i += 3) {
      damage.push_back({texts[i], texts[i + 1], texts[i + 2]});
    }
    return verification_of(source ? source->info() : Manifest{}, std::move(damage));
  }

 private:
  Comm comm_;
  Log log_;
  Scratch scratch_;
  Address address_;
};

Reader::Reader(MPI_Comm comm, const std::string& address, const ReaderOptions& options)
    : impl_(std::make_unique<Impl>(comm, address, options)) {}
Reader::Reader(Reader&&) noexcept = default;
Reader& Reader::operator=(Reader&&) noexcept = default;
Reader::~Reader() = default;

std::optional<VersionInfo> Reader::info() { return impl_->info(); }

std::optional<Restored> Reader::restore(const State& state, const Load& load) {
  return impl_->restore(state, load);
}

Verification Reader::verify(const Progress& progress) { return impl_->verify(progress); }

}  // namespace shardkeep
