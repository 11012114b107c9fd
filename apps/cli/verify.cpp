#include <fmt/format.h>
#include <mpi.h>

#include <cstdlib>

#include "mpi.hpp"
#include "output.hpp"
#include "progress.hpp"

namespace cli {
namespace {

using Check = std::function<sk::Verification(const std::string& address, const sk::Progress&)>;

/// Starting MPI takes time and needs a working network set-up, so it is done only under a launcher.
bool under_launcher() {
  return secure_getenv("OMPI_COMM_WORLD_SIZE") != nullptr ||
         secure_getenv("PMIX_RANK") != nullptr || secure_getenv("PMI_RANK") != nullptr;
}

/// Each with its bytes, where there are several.
std::vector<std::pair<std::string, std::int64_t>> addresses_of(const Arguments& arguments) {
  std::vector<std::pair<std::string, std::int64_t>> addresses;
  for (const auto& listing : arguments.all ? arguments.open(whole_run(arguments.address)).list()
                                           : std::vector<sk::Listing>()) {
    const std::string selector =
        listing.snapshot.empty() ? fmt::to_string(listing.version) : listing.snapshot;
    addresses.emplace_back(arguments.address + "@" + selector, listing.bytes);
  }
  if (addresses.empty()) addresses.emplace_back(arguments.address, 0);
  return addresses;
}

sk::Json result_json(const std::string& address, const sk::Verification& result) {
  sk::Json damage = sk::Json::array();
  for (const auto& [path, tensor, cause] : result.damage) {
    damage.push_back({{"path", path}, {"tensor", json_or_null(tensor)}, {"cause", cause}});
  }
  return {{"address", address},        {"ok", result.damage.empty()},
          {"version", result.version}, {"tensors", result.tensors},
          {"bytes", result.bytes},     {"damage", std::move(damage)}};
}

void print_result(const std::string& address, const sk::Verification& result) {
  if (result.damage.empty()) {
    fmt::println("{}: version {} is whole ({} tensors, {})", sk::printable(address), result.version,
                 result.tensors, size_text(result.bytes));
    return;
  }
  fmt::println("{}: DAMAGED", sk::printable(address));
  for (const auto& [path, tensor, cause] : result.damage) {
    fmt::println("  {}: {}{}", sk::printable(path),
                 tensor.empty() ? "" : sk::printable(tensor) + ": ", sk::printable(cause));
  }
}

int verify_each(const Arguments& arguments, bool speak, const Check& check) {
  bool whole = true;
  sk::Json json = sk::Json::array();
  ProgressBar bar("verifying", speak);
  const auto addresses = addresses_of(arguments);
  std::int64_t all_bytes = 0;
  std::int64_t earlier_bytes = 0;
  for (const auto& [address, bytes] : addresses) add_bytes(all_bytes, bytes);
  for (const auto& [address, bytes] : addresses) {
    const sk::Verification result =
        check(address, [&, show = bar.listener()](auto done, auto total) {
          if (all_bytes == 0 || total == 0) return show(done, total);
          // Under a launcher, `total` is only this rank's share of the version.
          const double share = static_cast<double>(done) / static_cast<double>(total);
          show(earlier_bytes + static_cast<std::int64_t>(share * static_cast<double>(bytes)),
               all_bytes);
        });
    add_bytes(earlier_bytes, bytes);
    whole = whole && result.damage.empty();
    json.push_back(result_json(address, result));
    const auto paused = bar.pause();
    if (speak && !arguments.json) print_result(address, result);
  }
  const auto paused = bar.pause();
  if (speak && arguments.json) print_json(arguments.all ? json : json[0]);
  return whole ? exit_fine : exit_failed;
}

}  // namespace

int verify(const Arguments& arguments) {
  if (!under_launcher()) {
    return verify_each(arguments, true, [&](const std::string& text, const sk::Progress& progress) {
      const auto address = sk::Address::parse(text);
      return arguments.open(address.run).verify(address.selector, progress);
    });
  }
  return with_mpi([&](bool speak) {
    return verify_each(arguments, speak,
                       [&](const std::string& address, const sk::Progress& progress) {
                         sk::ReaderOptions options;
                         options.s3 = arguments.s3;
                         return sk::Reader(MPI_COMM_WORLD, address, options).verify(progress);
                       });
  });
}

}  // namespace cli
