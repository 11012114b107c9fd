#pragma once

#include "store/folder/file_sink.hpp"

namespace shardkeep {

/// Collective. Each block's owner writes it with `pwrite`, so that nothing can hang in MPI-IO.
[[nodiscard]] std::unique_ptr<BlockSink> direct_sink(Comm& comm, const Draft& draft);

}  // namespace shardkeep
