#pragma once

#include <string>

namespace shardkeep {

[[nodiscard]] std::string host_name();

/// Text that names this process, and no other on any host or at any time.
[[nodiscard]] std::string process_id();

enum class Life { running, ended, out_of_sight };

/// A process of another host, boot or container is out of sight.
[[nodiscard]] Life life_of(const std::string& process_id);

}  // namespace shardkeep
