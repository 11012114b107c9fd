// Keeps a process whose save has failed from ending with the code 0. A destructor cannot throw, and
// `exit` runs none for what is on the stack, so the process itself remembers such errors.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <shardkeep/error.hpp>

namespace shardkeep {

/// The program has not been thrown this error. If that is still so when it exits with 0, the error
/// is printed, unless `quiet`, and the code is 1. A forked child does not inherit it. Returns a
/// number above 0 for `note_seen_error`. Any thread may call these.
std::uint64_t note_unseen_error(const Error& error, bool quiet = false);
void note_seen_error(std::uint64_t number);

/// The code that the process ends with, if the program exits with `status` now.
[[nodiscard]] int final_exit_code(int status);

/// The messages of all that are left, which count as seen from then on.
[[nodiscard]] std::vector<std::string> take_unseen_errors();

}  // namespace shardkeep
