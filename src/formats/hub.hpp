// A model's folder as Hugging Face's libraries keep it: weights, a config and a tokenizer.
#pragma once

#include "formats/output.hpp"

namespace shardkeep {

/// The folder that a file of weights is in, as an absolute path, if it has a config. Else empty.
[[nodiscard]] std::string model_folder_of(const fs::path& weights);

/// Adds the config and the tokenizer that go with the weights which `options` name. Files that the
/// destination has are left, unless `config_from` is given. A version's own config always replaces
/// `config.json`.
void add_model_files(const VersionInfo& version, const Export& options, const fs::path& destination,
                     Output& output);

}  // namespace shardkeep
