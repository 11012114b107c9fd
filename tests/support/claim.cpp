#include "support/claim.hpp"

#include <dlfcn.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <string_view>
#include <thread>

extern "C" int mkdir(const char* path, mode_t mode) noexcept {
  if (std::string_view(path).ends_with(".partial")) {
    while (test::holding_back) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (test::mkdir_fails) {
      errno = ENOSPC;
      return -1;
    }
  }
  return reinterpret_cast<decltype(&mkdir)>(dlsym(RTLD_NEXT, "mkdir"))(path, mode);
}
