#pragma once

#include <shardkeep/json.hpp>

namespace cli {

/// Has the Python package carry out an order, draws its progress, and returns its exit code.
/// `_convert/command.py` is the other side. `need` says what the package is needed for.
int call_package(const char* label, shardkeep::Json order, const std::string& need);

}  // namespace cli
