// Makes, lists, renames and removes the names in a folder.
//
// A client that has lost its file server sends its last call again, which then fails because it has
// worked. So a rename, link or mkdir that finds its own result counts as done.
#pragma once

#include <vector>

#include "base/file.hpp"

namespace shardkeep {

/// Writes a new file and syncs it.
void write_file(const fs::path& path, std::string_view text);
/// Writes `NAME.partial`, beside the file or in the folder `via`, syncs it and renames it. The
/// caller syncs the file's folder.
void replace_file(const fs::path& path, std::string_view text, const fs::path& via = {});

void sync_folder(const fs::path& folder);
/// Creates the folder and its parents durably.
void make_folders(const fs::path& folder);
/// Returns whether the folder is new for certain, and so no one else's.
[[nodiscard]] bool try_claim_folder(const fs::path& folder);
/// Creates a folder whose name no one else uses.
void claim_folder(const fs::path& folder);
void rename_path(const fs::path& from, const fs::path& to);
/// Removes a file or an empty folder, if it is there.
void remove_path(const fs::path& path);
/// Whether this is a folder itself, and not a link to one.
[[nodiscard]] bool is_real_folder(const fs::path& path);
/// The sorted names in a folder; none if it does not exist.
[[nodiscard]] std::vector<std::string> names_in(const fs::path& folder);
/// Makes a hard link. Returns false where the file system has none to give.
[[nodiscard]] bool try_link(const fs::path& from, const fs::path& to);
/// Makes a hard link, or else a synced copy.
void link_or_copy(const fs::path& from, const fs::path& to);

}  // namespace shardkeep
