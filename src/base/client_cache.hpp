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

/// A FUSE file system cannot be told to forget a name or a small file. If `path` is on one, this
/// waits for as long as they keep those by default, and returns true.
bool outwait_cache(const std::filesystem::path& path);

}  // namespace shardkeep
