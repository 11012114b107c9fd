// What a data loader and its worker processes need.
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "bridge.hpp"

namespace shardkeep::python {
namespace {

std::atomic<pid_t> owner_pid;

/// Makes this process deaf to the signals, but for a TERM from its owner, which ends it quietly.
void obey_only(pid_t owner, const std::vector<int>& signals) {
  owner_pid = owner;
  struct sigaction action{};
  action.sa_sigaction = [](int signal, siginfo_t* info, void*) {
    if (signal == SIGTERM && info->si_pid == owner_pid) ::_exit(0);
  };
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int signal : signals) ::sigaction(signal, &action, nullptr);
}

}  // namespace

void bind_loading(nb::module_& module) {
  module.def("obey_only", obey_only);
  module.def("default_stop_signals", [] { return Stop().signals; });
  module.def("samples", [](nb::handle state, std::int64_t count, int rank, int ranks) {
    const Json place = to_json(state);
    Sampler sampler(place.at("size"), place.at("seed"));
    sampler.load_state_dict(place);
    return sampler.next(count, rank, ranks);
  });
}

}  // namespace shardkeep::python
