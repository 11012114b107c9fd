#pragma once

#include <shardkeep/json.hpp>

namespace cli {

/// Has the Python package carry out an order, draws its progress, and returns its exit code.
/// `_convert/command.py` is the other side.
int call_package(const char* label, shardkeep::Json order);

}  // namespace cli
