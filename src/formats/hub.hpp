// A model's folder as Hugging Face's libraries keep it: weights, a config and a tokenizer.
#pragma once

#include "catalog/model_files.hpp"
#include "formats/output.hpp"

namespace shardkeep {

/// The folder that a file of weights is in, as an absolute path, if it has a config. Else empty.
[[nodiscard]] std::string model_folder_of(const fs::path& weights);

/// Whether an export of safetensors makes a folder, and not a file.
[[nodiscard]] bool is_folder_export(const fs::path& destination, const Export& options);

/// Whether the exported weights would lie beside the config of a model or of an adapter.
[[nodiscard]] bool has_config_beside(const Contents& version, const fs::path& destination,
                                     const Export& options);

struct ExportedFiles {
  FolderFiles files;  ///< With the config of a model or of an adapter, and never both.
  /// The config is that of the live model that was saved, or came with the imported weights.
  bool is_own_config = false;
};

/// The config and the tokenizer for a folder with the weights that `options` name. Files that the
/// destination has win, but not over `config_from` or over the config of a live model.
[[nodiscard]] ExportedFiles files_to_export(const Contents& version, const fs::path& destination,
                                            const Export& options);

/// `from_pretrained` converts the weights to the config's dtype, and training may have had another.
[[nodiscard]] std::string with_dtype(const std::string& config, DType dtype);

/// What the Python package has noted of a live model of transformers or PEFT, or empty.
[[nodiscard]] std::string noted(const VersionInfo& version, const std::string& component,
                                const char* what);

}  // namespace shardkeep
