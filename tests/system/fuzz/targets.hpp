// Each target must either refuse its input with an Error, or give a result that holds up.
#pragma once

#include <cstdlib>
#include <string>

#include <shardkeep/error.hpp>

namespace shardkeep {

inline void require_that(bool holds) {
  if (!holds) std::abort();
}

/// For what must not be refused any more.
void require_success(auto action) {
  try {
    action();
  } catch (const Error&) {
    std::abort();
  }
}

/// Puts the right checksum on a document, or nothing would get past it.
std::string resealed(const std::string& text);

void fuzz_safetensors(const std::string& text);
void fuzz_pbg(const std::string& text);
void fuzz_slot(const std::string& text);

}  // namespace shardkeep
