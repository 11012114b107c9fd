#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace embed {

using EdgeSink =
    std::function<void(std::string_view head, std::string_view relation, std::string_view tail)>;

/// Gives each edge of a file to `sink`. What it cannot be sure to read as it was meant is refused,
/// with the line and the cause. `has_header` is for a header that it would not know as one.
void read_edge_list(const std::string& path, bool has_header, const EdgeSink& sink);

}  // namespace embed
