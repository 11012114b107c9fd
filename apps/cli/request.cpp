// The verbs that speak to a running job.
#include <fmt/format.h>

#include "output.hpp"
#include "progress.hpp"
#include "verbs.hpp"

namespace cli {
namespace {

template <class Send>
int request(const Arguments& arguments, Send send, const char* effect) {
  const bool taken = with_progress("waiting", [&](const auto&) {
    return std::invoke(send, sk::Run(whole_run(arguments.address)),
                       std::chrono::duration<double>(arguments.wait_seconds));
  });
  if (arguments.json) {
    print_json({{"taken", taken}});
  } else if (taken) {
    fmt::println("the job has taken the request, and will {}", effect);
  } else {
    fmt::println("the job has not looked yet; unless it ends first, it will {}", effect);
  }
  return exit_fine;
}

}  // namespace

int stop(const Arguments& arguments) {
  return request(arguments, &sk::Run::request_stop, "save and stop");
}

int save_now(const Arguments& arguments) {
  return request(arguments, &sk::Run::request_save, "save");
}

}  // namespace cli
