#pragma once

#include <mpi.h>

#include <cstdio>

#include "verbs.hpp"

namespace cli {

/// Runs `work(speak)` under MPI, where only rank 0 is to speak, and returns its exit code.
template <class Work>
int with_mpi(Work work) {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  int code = exit_failed;
  try {
    code = work(rank == 0);
  } catch (...) {
    code = report_failure(rank == 0);
  }
  std::fflush(stdout);  // The launcher ends all ranks once one has exited with a failure.
  MPI_Finalize();
  return code;
}

}  // namespace cli
