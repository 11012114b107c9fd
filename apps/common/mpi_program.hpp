#pragma once

#include <mpi.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <cstdio>
#include <thread>

#include <shardkeep/error.hpp>

namespace common {

/// Every rank has the error of a collective call, and they can leave in order. One from a local
/// call is this rank's alone, and the rest would wait for it.
inline bool all_ranks_come(MPI_Comm comm) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(comm, &request);
  int done = 0;
  for (int tries = 0; tries < 1000 && done == 0; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
  return done != 0;
}

/// The `main` of a trainer. `work(rank, ranks)` returns the exit code; a failure is 1, and wrong
/// usage 2.
template <class AddFlags, class Work>
int run_mpi_program(int argc, char** argv, const char* name, const char* description,
                    AddFlags add_flags, Work work) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Comm failures = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &failures);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);

  const auto abort_all = [&](const std::exception& error) {
    std::fprintf(stderr, "%s: rank %d: %s\n", name, rank, error.what());
    // MPICH's launcher drops the output that it has not read when the abort comes.
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    MPI_Abort(MPI_COMM_WORLD, 1);
  };
  int code = 1;
  try {
    CLI::App app(description, name);
    app.option_defaults()->always_capture_default();
    add_flags(app);
    try {
      app.parse(argc, argv);
      code = work(rank, ranks);
    } catch (const CLI::ParseError& error) {
      if (rank == 0) app.exit(error);
      code = error.get_exit_code() == 0 ? 0 : 2;
    }
  } catch (const shardkeep::Error& error) {
    if (!all_ranks_come(failures)) abort_all(error);
    if (rank == 0) std::fprintf(stderr, "%s: %s\n", name, error.what());
  } catch (const std::exception& error) {
    abort_all(error);
  }
  MPI_Comm_free(&failures);
  MPI_Finalize();
  return code;
}

}  // namespace common
