// The writer's lock: what it replaces, and whom it takes for dead.
#include "catalog/lock/lock.hpp"

#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/hash.hpp"
#include "support/checks.hpp"

namespace test {
namespace {

struct LockedFolder {
  LockedFolder() {
    lock.announce();
    put(file, "old");
  }

  [[nodiscard]] struct stat replaced() const {
    lock.replace(file, "new");
    REQUIRE(text_of(file) == "new");
    struct stat status{};
    REQUIRE(::stat(file.c_str(), &status) == 0);
    return status;
  }

  TempFolder folder;
  sk::WriterLock lock{sk::RunPaths(folder.path()), {}, sk::Log()};
  fs::path file = lock.paths().config();
};

TEST_CASE_METHOD(LockedFolder, "a file that is replaced keeps its mode") {
  for (const mode_t mode : {0600, 0640, 0666, 0400}) {
    REQUIRE(::chmod(file.c_str(), mode) == 0);
    REQUIRE((replaced().st_mode & ALLPERMS) == mode);
  }
}

TEST_CASE_METHOD(LockedFolder, "a file that is replaced keeps its owner and group") {
  if (::chown(file.c_str(), 1234, 5678) != 0) SKIP("it needs root");
  const auto status = replaced();
  REQUIRE((status.st_uid == 1234 && status.st_gid == 5678));
}

TEST_CASE_METHOD(LockedFolder, "a file that is replaced keeps its access list") {
  // The owner and the user 1234 may read and write, and the file's group may not.
  const std::vector<std::uint32_t> list{2,   0x60001, ~0U, 0x60002, 1234, 0x00004,
                                        ~0U, 0x60010, ~0U, 0x00020, ~0U};
  const char* name = "system.posix_acl_access";
  if (::setxattr(file.c_str(), name, list.data(), 4 * list.size(), 0) != 0)
    SKIP("it needs a file system with access lists");
  (void)replaced();
  std::vector<std::uint32_t> kept(list.size());
  ::getxattr(file.c_str(), name, kept.data(), 4 * kept.size());
  REQUIRE(kept == list);
}

TEST_CASE("a writer whose clock is far behind gets its whole lease") {
  const TempFolder folder;
  const sk::RunPaths paths(folder.path());
  const sk::WriterRecord writer{.token = sk::random_id(), .lease_seconds = 3};
  put(paths.writer(), writer.text());
  fs::create_directory(paths.lease(writer.token));
  put(paths.heartbeat(writer.token), "000001000000.000\n");
  sk::WriterWatch watch(paths);
  // A look counts for a quarter of a second at most, so these are over three beats, and no lease.
  for (int look = 0; look < 6; ++look, std::this_thread::sleep_for(std::chrono::milliseconds(80)))
    REQUIRE(watch.look(sk::Locking::unavailable) == sk::WriterWatch::Verdict::unknown);
}

TEST_CASE("a record that names no lease does not hold the next writer up") {
  const TempFolder folder;
  const sk::RunPaths paths(folder.path());
  put(paths.lock(), "");
  put(paths.writer(), sk::Json{{"token", sk::random_id()}, {"host", "gone"}, {"pid", 1}}.dump());
  REQUIRE(sk::has_no_writer(paths));
  sk::WriterLock lock(paths, {.wait_seconds = 0}, sk::Log());
  lock.announce();
  REQUIRE(sk::last_writer(paths).token == lock.token());
}

}  // namespace
}  // namespace test
