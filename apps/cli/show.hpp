// The views of `show`.
#pragma once

#include "output.hpp"

namespace cli {

/// At most 24 lines of 100 columns, whatever the version holds.
void print_summary(const sk::VersionInfo& info, const std::vector<sk::Sharer>& sharers);

/// By the parts of the names, down to `depth`. Numbered neighbours that are alike are printed once.
void print_tree(const std::vector<sk::TensorInfo>& tensors, int depth);

[[nodiscard]] inline std::string type_text(const sk::TensorInfo& tensor) {
  return tensor.is_json ? "json" : std::string(sk::dtype_name(tensor.dtype));
}

}  // namespace cli
