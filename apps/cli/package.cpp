#include "package.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <system_error>

#include <shardkeep/error.hpp>

#include "progress.hpp"
#include "verbs.hpp"

namespace cli {
namespace {

constexpr int not_installed = 127;

/// Python always looks in the working directory first, where a downloaded model may have any files.
constexpr const char* program =
    "import sys; del sys.path[:not getattr(sys.flags, 'safe_path', 0)]\n"
    "try: import torch; from shardkeep._convert.command import main\n"
    "except ImportError as error: print(error, file=sys.stderr); sys.exit(127)\n"
    "sys.exit(main(sys.argv[1]))";

/// Returns the process, or 0 if Python could not be started.
pid_t start_python(const std::string& order) {
  const char* chosen = secure_getenv("SHARDKEEP_PYTHON");
  std::array<std::string, 4> words{chosen != nullptr && *chosen != 0 ? chosen : "python3", "-c",
                                   program, order};
  const std::array<char*, 5> pointers{words[0].data(), words[1].data(), words[2].data(),
                                      words[3].data(), nullptr};
  pid_t child = 0;
  return posix_spawnp(&child, pointers[0], nullptr, nullptr, pointers.data(), environ) == 0 ? child
                                                                                            : 0;
}

/// Each message is the bytes that are done and their total. Before Python prints, it sends a
/// negative total, and waits for a byte. The bar then stays away until the next message.
void follow(const char* label, int socket) {
  ProgressBar bar(label);
  std::unique_lock<std::mutex> paused;
  std::array<std::int64_t, 2> message{};
  while (recv(socket, message.data(), sizeof message, 0) == sizeof message) {
    paused = {};
    if (const auto [done, total] = message; total >= 0) {
      bar.listener()(done, total);
    } else {
      paused = bar.pause();
      send(socket, "", 1, MSG_NOSIGNAL);
    }
  }
}

}  // namespace

int call_package(const char* label, shardkeep::Json order, const std::string& need) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0)
    throw std::system_error(errno, std::generic_category(), "socketpair");
  const auto [ours, theirs] = ends;
  fcntl(ours, F_SETFD, FD_CLOEXEC);
  order["progress"] = theirs;
  const pid_t child = start_python(order.dump());
  close(theirs);
  follow(label, ours);
  close(ours);
  if (int status = 0; child != 0 && waitpid(child, &status, 0) == child) {
    if (!WIFEXITED(status)) return exit_failed;
    if (WEXITSTATUS(status) != not_installed) return WEXITSTATUS(status);
  }
  throw shardkeep::Error(
      shardkeep::ErrorKind::unsupported,
      need +
          " needs PyTorch and the shardkeep Python package: run `pip install '.[torch]'` in "
          "shardkeep's source, or set SHARDKEEP_PYTHON to a Python that has both");
}

}  // namespace cli
