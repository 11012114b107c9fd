#pragma once

#include <system_error>

#include <shardkeep/error.hpp>

namespace shardkeep {

/// Whether the error is that of a system call which has failed with this `errno`.
[[nodiscard]] inline bool is_caused_by(const Error& error, int code) {
  return error.cause().ends_with(std::generic_category().message(code));
}

}  // namespace shardkeep
