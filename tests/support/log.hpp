#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "support/checks.hpp"

namespace test {

/// What this process writes to standard error during `action`.
template <class Action>
std::string log_of(Action action) {
  const TempFolder folder;
  const int original = dup(STDERR_FILENO);
  const int file = creat((folder.path() / "log").c_str(), 0600);
  dup2(file, STDERR_FILENO);
  action();
  dup2(original, STDERR_FILENO);
  close(original);
  close(file);
  return text_of(folder.path() / "log");
}

}  // namespace test
