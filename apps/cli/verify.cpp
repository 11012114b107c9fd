#include <fmt/format.h>
#include <mpi.h>

#include <cstdlib>

#include "mpi.hpp"
#include "output.hpp"

namespace cli {
namespace {

using Check = std::function<sk::Verification(const std::string& address)>;

/// Starting MPI takes time and needs a working network set-up, so it is done only under a launcher.
bool under_launcher() {
  return secure_getenv("OMPI_COMM_WORLD_SIZE") != nullptr ||
         secure_getenv("PMIX_RANK") != nullptr || secure_getenv("PMI_RANK") != nullptr;
}

std::vector<std::string> addresses_of(const Arguments& arguments) {
  if (!arguments.all) return {arguments.address};
  std::vector<std::string> addresses;
  for (const auto& listing : arguments.open(whole_run(arguments.address)).list()) {
    addresses.push_back(
        fmt::format("{}@{}", arguments.address,
                    listing.snapshot.empty() ? fmt::to_string(listing.version) : listing.snapshot));
  }
  if (addresses.empty()) addresses.push_back(arguments.address);
  return addresses;
}

sk::Json result_json(const std::string& address, const sk::Verification& result) {
  sk::Json damage = sk::Json::array();
  for (const auto& [path, tensor, cause] : result.damage) {
    damage.push_back({{"path", path},
                      {"tensor", tensor.empty() ? sk::Json() : sk::Json(tensor)},
                      {"cause", cause}});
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
  for (const auto& address : addresses_of(arguments)) {
    const sk::Verification result = check(address);
    whole = whole && result.damage.empty();
    json.push_back(result_json(address, result));
    if (speak && !arguments.json) print_result(address, result);
  }
  if (speak && arguments.json) print_json(arguments.all ? json : json[0]);
  return whole ? exit_fine : exit_failed;
}

}  // namespace

int verify(const Arguments& arguments) {
  if (!under_launcher()) {
    return verify_each(arguments, true, [&](const std::string& text) {
      const auto address = sk::Address::parse(text);
      return arguments.open(address.run).verify(address.selector, progress_bar("verifying"));
    });
  }
  return with_mpi([&](bool speak) {
    return verify_each(arguments, speak, [&](const std::string& address) {
      sk::ReaderOptions options;
      options.s3 = arguments.s3;
      return sk::Reader(MPI_COMM_WORLD, address, options)
          .verify(speak ? progress_bar("verifying") : sk::Progress());
    });
  });
}

}  // namespace cli
