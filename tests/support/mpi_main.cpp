// Catch2 under mpirun. All ranks run the cases in one order with one seed, and a failure on any
// rank ends the job, since the others would wait for that rank for ever.
#include <mpi.h>

#include <catch2/catch_session.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#include <cstdlib>
#include <iostream>

#include "support/sample.hpp"

namespace {

class AbortOnFailure : public Catch::EventListenerBase {
 public:
  using EventListenerBase::EventListenerBase;

  void testCaseStarting(const Catch::TestCaseInfo& info) override { name_ = info.name; }

  void assertionEnded(const Catch::AssertionStats& stats) override {
    const auto& result = stats.assertionResult;
    if (result.isOk() || result.getResultType() == Catch::ResultWas::ExplicitSkip) return;
    std::cerr << "FAILED on rank " << test::rank_in() << ": " << name_ << '\n'
              << result.getSourceInfo() << ": " << result.getExpressionInMacro() << "\n  "
              << result.getExpandedExpression() << ' ' << result.getMessage() << '\n';
    for (const auto& info : stats.infoMessages) std::cerr << "  " << info.message << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }

 private:
  std::string name_;
};

}  // namespace

CATCH_REGISTER_LISTENER(AbortOnFailure)

int main(int argc, char** argv) {
  const bool single = secure_getenv("TEST_THREAD_SINGLE") != nullptr;
  int provided = 0;
  MPI_Init_thread(&argc, &argv, single ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &provided);
  Catch::Session session;
  session.configData().runOrder = Catch::TestRunOrder::Declared;
  session.configData().rngSeed = 1;
  if (test::rank_in() != 0) session.configData().defaultOutputFilename = "/dev/null";
  const int code = session.run(argc, argv);
  MPI_Finalize();
  return code;
}
