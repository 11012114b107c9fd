#include <cstdio>

#include <shardkeep/shardkeep.hpp>

#include "verbs.hpp"

namespace sk = shardkeep;

namespace cli {

std::filesystem::path whole_run(const std::string& address) {
  auto parsed = sk::Address::parse(address);
  if (!parsed.selector.empty()) {
    throw sk::Error(sk::ErrorKind::misuse, "this takes a whole run; leave out the part from @ on");
  }
  return std::move(parsed.run);
}

int report_failure(bool speak) {
  try {
    throw;
  } catch (const std::exception& failure) {
    if (speak) std::fprintf(stderr, "shardkeep: %s\n", failure.what());
    const auto* error = dynamic_cast<const sk::Error*>(&failure);
    if (error != nullptr && error->kind() == sk::ErrorKind::absent) return exit_absent;
    if (error != nullptr && error->kind() == sk::ErrorKind::misuse) return exit_usage;
    return exit_failed;
  }
}

}  // namespace cli

int main(int argc, char** argv) {
  try {
    return cli::run_command_line(argc, argv);
  } catch (...) {
    return cli::report_failure(true);
  }
}
