// What `examine` tries of a file system. Each call is collective, works in a folder that all ranks
// share, and gives its result to rank 0.
#pragma once

#include <shardkeep/doctor.hpp>

#include "base/file.hpp"
#include "base/file_system.hpp"
#include "comm/comm.hpp"

namespace shardkeep::checks {

/// How soon a host sees a file that another has replaced.
[[nodiscard]] Finding coherent_reads(Comm& comm, const fs::path& folder);
/// Whether ranks that write neighbouring pages keep each other's bytes. Where they have one cache,
/// saves share pages too, and so does this.
[[nodiscard]] Finding shared_pages(Comm& comm, const fs::path& folder,
                                   const FileSystemProfile& profile);
[[nodiscard]] Finding locks(Comm& comm, const fs::path& folder);
[[nodiscard]] Finding hard_links(Comm& comm, const fs::path& folder);
[[nodiscard]] Finding reserving(Comm& comm, const fs::path& folder);
[[nodiscard]] Finding direct_io(Comm& comm, const fs::path& folder,
                                const FileSystemProfile& profile);
[[nodiscard]] Finding striping(Comm& comm, const fs::path& folder);

}  // namespace shardkeep::checks
