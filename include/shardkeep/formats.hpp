/// @file
/// The formats of other programs that need no Python.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include <shardkeep/run.hpp>

namespace shardkeep {

enum class Format { safetensors, torch, dcp, pbg };

/// Needs no MPI. By the contents of a file or folder. One that is none of them is `mismatch`.
[[nodiscard]] Format detect_format(const std::filesystem::path& source);

/// Needs no MPI. The components that `import_version` would make, each with its number of tensors.
[[nodiscard]] std::map<std::string, int> preview_import(const std::filesystem::path& source);

/// Collective. Adds a version to a run, from safetensors or PyTorch-BigGraph. `progress` hears of
/// this rank's share. A run that has a version above step 0 is `misuse`.
Version import_version(MPI_Comm comm, const std::filesystem::path& source,
                       const std::filesystem::path& run, const Progress& progress = {});

/// The options of `export_version`.
struct Export {
  Format format = Format::safetensors;  ///< That, or `pbg`.
  /// Replace the destination, or the files of the same names in it.
  bool force = false;
  std::string component = "model";  ///< For safetensors, which hold only one.
  /// For safetensors. With a limit, the destination is a folder of shards with an index.
  std::int64_t max_shard_bytes = 0;
  /// For safetensors. A folder with the model's config and tokenizer files, in place of those
  /// that the run started from.
  std::filesystem::path config_from{};
  /// For pbg. Cuts each entity type into this many partitions; 0 leaves them as they are.
  int partitions = 0;
  /// Of replicas that differed at the save, take the lowest rank's, and do not refuse them.
  bool lowest_rank = false;
  /// For safetensors. Write the weights beside a config under their stored names, though the
  /// model that the config describes may not find them.
  bool unchecked = false;
};

/// Needs no MPI. Whether only `shardkeep export` can make this export, with the Python package:
/// the weights are to be checked against a config, are an adapter's, or are at the top level of a
/// DCP state.
[[nodiscard]] bool export_needs_python(const Contents& version,
                                       const std::filesystem::path& destination,
                                       const Export& options = {});

/// Needs no MPI. The destination appears whole or not at all. For safetensors it is a folder if it
/// is one already, or ends with a slash. An export that needs Python is `unsupported`.
void export_version(const Run& run, const std::string& selector,
                    const std::filesystem::path& destination, const Export& options = {},
                    const Progress& progress = {});

}  // namespace shardkeep
