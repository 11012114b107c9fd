/// @file
/// What a program needs to use the C++ headers. An `#error` would be buried under the errors that
/// follow it, and a header that is missing ends the compilation. So its name is the message.
#pragma once

#if __cplusplus < 202002L
#include "shardkeep needs C++20: compile with -std=c++20, or use the C API in shardkeep/shardkeep.h"
#endif

#include <nlohmann/json.hpp>

// An installation has this file. Its values are in the names of the library's functions.
#if __has_include(<shardkeep/built_with.hpp>)
#include <shardkeep/built_with.hpp>
#if NLOHMANN_JSON_VERSION_MAJOR != SHARDKEEP_JSON_MAJOR ||                     \
    NLOHMANN_JSON_VERSION_MINOR != SHARDKEEP_JSON_MINOR ||                     \
    NLOHMANN_JSON_VERSION_PATCH != SHARDKEEP_JSON_PATCH || JSON_DIAGNOSTICS || \
    JSON_DIAGNOSTIC_POSITIONS || JSON_USE_LEGACY_DISCARDED_VALUE_COMPARISON
#include SHARDKEEP_JSON_MESSAGE
#endif
#endif
