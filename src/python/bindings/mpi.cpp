// The MPI library that the core is linked to, which need not be the one that mpi4py has found.
#include <nanobind/stl/string.h>

#include <array>
#include <chrono>
#include <thread>

#include "base/clock.hpp"
#include "base/exit_code.hpp"
#include "base/interrupt.hpp"
#include "bridge.hpp"
#include "comm/mpi_runtime.hpp"
#include "store/hdf5/gate.hpp"

namespace shardkeep::python {
namespace {

/// Of all ranks. Returns whether it was passed in time.
bool barrier(double timeout_seconds) {
  const Stopwatch waited;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  int passed = 0;
  while (passed == 0 && waited.seconds() < timeout_seconds) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    MPI_Test(&request, &passed, MPI_STATUS_IGNORE);
    exit_if_interrupted("the other ranks");
  }
  return passed != 0;
}

/// Lets MPI send what it has queued. Returns false if MPI has been finalised.
bool progress() {
  int ended = 0;
  MPI_Finalized(&ended);
  int found = 0;
  if (ended == 0)
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  return ended == 0;
}

/// mpi4py keeps the GIL in `Finalize`, and a save that is waited for there may need it.
void run_without_gil(const std::function<void()>& action) {
  if (Py_IsInitialized() == 0) return action();
  const nb::gil_scoped_acquire held;
  without_gil([&] { action(); });
}

}  // namespace

void bind_mpi(nb::module_& module) {
  BeforeFinalize::run_actions_with(run_without_gil);
#ifdef OPEN_MPI
  module.attr("IS_OPEN_MPI") = true;
#else
  module.attr("IS_OPEN_MPI") = false;
#endif
  module.def("fail_at_exit", [](const std::string& cause) {
    return note_unseen_error(Error(ErrorKind::io, cause));
  });
  module.def("note_seen_error", note_seen_error);
  module.def("mpi_library", [] {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    return std::string(text.data());
  });
  module.def("mpi_has_started", [] {
    int started = 0;
    MPI_Initialized(&started);
    return started != 0;
  });
  // mpi4py would keep the GIL, and so stall the thread that answers MPI's requests.
  module.def(
      "start_mpi",
      [] {
        int provided = 0;
        MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
      },
      Unlocked());
  module.def("barrier", barrier, Unlocked());
  module.def("progress_mpi", progress);
  module.def(
      "make_way", [](bool mpi_io) { hdf5::make_way_for({.mpi_io = mpi_io}); }, nb::arg("mpi_io"),
      Unlocked());
}

}  // namespace shardkeep::python
