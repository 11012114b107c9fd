#include "comm/comm.hpp"

#include <numeric>

#include "support/job.hpp"

namespace test {
namespace {

struct WithComm {
  sk::Comm comm{MPI_COMM_WORLD, 60};
  int rank = comm.rank();
  int last = comm.size() - 1;
};

TEST_CASE_METHOD(WithComm, "a broadcast gives every rank the value of rank 0", "[comm]") {
  using Nested = std::map<std::string, std::optional<std::vector<sk::Json>>>;
  const Nested value{{"none", {}}, {"some", {{sk::Json(1.5), sk::Json("é")}}}};
  REQUIRE(comm.broadcast(rank == 0 ? value : Nested()) == value);
  const std::string large(3 << 20, 'x');
  REQUIRE((comm.broadcast(rank == 0 ? large : "") == large));
  REQUIRE(comm.broadcast(std::string(rank, 'x')).empty());
  REQUIRE(comm.from_root("test", [&] { return rank + 7; }) == 7);
}

TEST_CASE_METHOD(WithComm, "items are gathered in rank order, and united without repeats",
                 "[comm]") {
  std::vector<int> wanted;
  for (int one = 0; one <= last; ++one) wanted.insert(wanted.end(), one % 3, one);
  const std::vector mine(rank % 3, rank);
  REQUIRE(comm.gather(mine) == (rank == 0 ? wanted : std::vector<int>()));
  REQUIRE(comm.all_gather(mine) == wanted);
  std::vector<int> all(last + 2);
  std::iota(all.begin(), all.end(), 0);
  REQUIRE(comm.unite(std::vector{rank, rank + 1}) == all);
}

TEST_CASE_METHOD(WithComm, "an all-to-all brings each rank what was meant for it", "[comm]") {
  std::vector<std::string> outgoing;
  std::string wanted;
  for (int other = 0; other <= last; ++other) {
    outgoing.emplace_back(other, static_cast<char>('a' + rank));
    wanted.append(rank, static_cast<char>('a' + other));
  }
  REQUIRE(comm.all_to_all(outgoing) == wanted);
}

TEST_CASE_METHOD(WithComm, "one rank is enough to deny that all hold or are equal", "[comm]") {
  REQUIRE(comm.all(true));
  REQUIRE_FALSE(comm.all(rank != last));
  REQUIRE(comm.all_equal(~std::uint64_t{0}));
  REQUIRE(comm.all_equal(rank == last ? 1 : 0) == (last == 0));
}

TEST_CASE_METHOD(WithComm, "all ranks get the error of the lowest that failed, and can go on",
                 "[comm]") {
  const auto error = require_shared_error(sk::ErrorKind::damaged, {"a phase", "a/file"}, [&] {
    comm.run_phase("a phase", [&] {
      if (rank >= last / 2) sk::fail_at("a/file", sk::ErrorKind::damaged, "cause {}", rank);
    });
  });
  REQUIRE(error.site().rank == last / 2);
  REQUIRE(error.cause() == fmt::format("cause {}", last / 2));
  REQUIRE(comm.all(true));
}

TEST_CASE_METHOD(WithComm, "ranks in different phases, or with different arguments, find out",
                 "[comm]") {
  if (last == 0) SKIP("it needs several ranks");
  const auto other = fmt::format("rank {} at", last);
  require_shared_error(sk::ErrorKind::misuse, {"rank 0 is at save", other + " restore"},
                       [&] { comm.agree(rank == last ? "restore" : "save"); });
  require_shared_error(sk::ErrorKind::misuse, {"save (1)", other + " save (2)"},
                       [&] { comm.agree("save", {}, rank == last ? "2" : "1"); });
  require_shared_error(sk::ErrorKind::misuse, {R"(with "b 1" against "b 2")"}, [&] {
    comm.agree("save", {}, rank == last ? "a 0, b 2, c 0" : "a 0, b 1, c 0");
  });
}

TEST_CASE("a process that is alone gets its own values and errors, and has no handle", "[comm]") {
  sk::Comm comm(std::nullopt, 60);
  REQUIRE(comm.handle() == MPI_COMM_NULL);
  REQUIRE(comm.all_gather(std::vector{7}) == std::vector{7});
  REQUIRE(comm.all_to_all({"own"}) == "own");
  REQUIRE_FALSE(comm.all(false));
  require_shared_error(sk::ErrorKind::damaged, {"a phase", "a cause"}, [&] {
    comm.run_phase("a phase", [] { sk::fail(sk::ErrorKind::damaged, "a cause"); });
  });
}

TEST_CASE_METHOD(WithComm, "the program's own messages are left alone", "[comm]") {
  int theirs = -1;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(&theirs, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
  REQUIRE(std::ssize(comm.all_gather(std::vector{rank})) == last + 1);
  MPI_Send(&rank, 1, MPI_INT, rank, 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  REQUIRE(theirs == rank);
}

}  // namespace
}  // namespace test
