// The verbs that change a run.
#include <fmt/format.h>

#include "output.hpp"
#include "verbs.hpp"

namespace cli {

int switch_to(const Arguments& arguments) {
  const auto address = sk::Address::parse(arguments.address);
  if (address.selector.empty()) {
    throw sk::Error(sk::ErrorKind::misuse, "name the version to switch to, as in RUN@42");
  }
  const sk::Version version = sk::Run(address.run).switch_to(address.selector);
  arguments.json ? print_json({{"current", version}})
                 : fmt::println("version {} is now the current one", version);
  return exit_fine;
}

}  // namespace cli
