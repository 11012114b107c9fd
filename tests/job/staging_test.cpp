// What a background save holds of the program, and what it gives back.
#include <sys/wait.h>

#include "base/buffer.hpp"
#include "support/claim.hpp"
#include "support/local.hpp"

namespace test {
namespace {

TEST_CASE_METHOD(LocalJob, "a tensor is let go once it is copied, and not once it is saved") {
  SECTION("into a slot") {}
  SECTION("into memory") { options.local = {}; }
  SECTION("at the fence") { options.background.overlap = true; }
  std::weak_ptr<int> temporary;
  state.add("mean", [&](sk::Entries& entries) {
    const auto made = std::make_shared<int>(7);
    temporary = made;
    entries.tensor("mean", sk::streamed_tensor(sk::DType::int32, {1}, [made](auto, auto out) {
                     std::memcpy(out.data(), made.get(), out.size());
                   }));
  });
  auto ckpt = open();
  holding_back = true;
  const sk::Pending pending = ckpt.save_async(state, 1);
  if (options.background.overlap) ckpt.fence();
  const bool is_gone = temporary.expired();
  holding_back = false;
  REQUIRE(is_gone);
  REQUIRE(pending.wait() == 1);
}

TEST_CASE("a forked child does not share the memory that a save is copied into") {
  sk::Buffer buffer;
  const auto memory = buffer.get_unshared(4096);
  memory[0] = std::byte{1};
  const pid_t child = ::fork();
  if (child == 0) ::_exit(static_cast<int>(memory[0]));
  int status = -1;
  ::waitpid(child, &status, 0);
  REQUIRE(status == 0);
  REQUIRE(memory[0] == std::byte{1});
}

TEST_CASE_METHOD(Counting, "each background save has a result of its own, which outlasts the job") {
  options.log.level = sk::LogLevel::off;
  auto ckpt = open();
  const sk::Pending first = ckpt.save_async(state, 1);
  ckpt.wait();
  mkdir_fails = true;
  const sk::Pending second = ckpt.save_async(state, 2);
  require_shared_error(sk::ErrorKind::io, {"No space left"}, [&] { second.wait(); });
  mkdir_fails = false;
  const sk::Pending third = ckpt.save_async(state, 3);  // The error has been reported.
  ckpt.close();
  REQUIRE(first.wait() == 1);
  require_error(sk::ErrorKind::io, {"No space left"}, [&] { second.wait(); });
  REQUIRE(third.wait() == sk::Run(run).info().version);
}

}  // namespace
}  // namespace test
