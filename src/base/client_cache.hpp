// A network file system answers from its client's cache, which may be older than what another host
// has done. These get past that. On a local disk each costs a system call or two.
#pragma once

#include <filesystem>

namespace shardkeep {

/// Makes the client ask its server about the folder of `path`. NFS then forgets what it remembers
/// of the names there, absent ones too, if the folder has changed.
void refresh_name(const std::filesystem::path& path);

/// Like `std::filesystem::exists`, by the server's word.
[[nodiscard]] bool exists_now(const std::filesystem::path& path);

/// FUSE cannot be told to forget a name. This waits for as long as it keeps one by default.
void outwait_cached_names(const std::filesystem::path& folder);

}  // namespace shardkeep
