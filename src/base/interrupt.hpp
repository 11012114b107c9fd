// Ctrl-C for a language whose handler only notes the signal, and so needs each wait to look.
#pragma once

#include <string_view>

namespace shardkeep {

/// What a Ctrl-C that this thread has yet to answer may end.
enum class Interrupt { nothing, call, process };

/// Without a `look`, as in a C++ program, nothing is ever interrupted.
void watch_interrupts(Interrupt (*look)());

// Any thread can call these in a loop that polls.

[[nodiscard]] bool is_interrupted();
/// The error is of the kind `io`. In a collective call, it must be thrown inside a phase.
void fail_if_interrupted();
/// For a wait that cannot be left. It ends the process with 130, unless that is a person's prompt.
void exit_if_interrupted(std::string_view waiting_for);

}  // namespace shardkeep
