#include "formats/hub.hpp"

#include <algorithm>
#include <map>
#include <regex>

#include "base/folder.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "catalog/manifest.hpp"
#include "catalog/paths.hpp"
#include "layout/pieces.hpp"

namespace shardkeep {
namespace {

constexpr const char* model_config = "config.json";
constexpr std::int64_t max_model_file_bytes = 1 << 30;

bool goes_with_weights(const std::string& name) {
  constexpr std::array patterns{
      "config.json",    "*_config.json",    "tokenizer*",      "special_tokens_map.json",
      "added_tokens.*", "*vocab*.json",     "vocab.txt",       "merges.txt",
      "bpe.codes",      "*.model",          "*.spm",           "*.tiktoken",
      "tekken.json",    "normalizer.json",  "chat_template.*", "configuration_*.py",
      "modeling_*.py",  "tokenization_*.py"};
  return std::ranges::any_of(patterns, [&](const char* pattern) { return matches(pattern, name); });
}

bool has_config(const fs::path& folder) {
  std::error_code unknown;
  return !folder.empty() && fs::is_regular_file(folder / model_config, unknown);
}

/// What the Python package has noted of a live model of transformers.
std::string noted(const VersionInfo& version, const std::string& component, const char* what) {
  const auto values = version.values.find(component);
  if (values == version.values.end()) return {};
  const auto value = values->second.find(fmt::format("{}pretrained/{}", hint_prefix, what));
  return value != values->second.end() && value->second.is_string() ? value->second : "";
}

/// The floating-point type that most bytes have, or empty.
std::string main_dtype(const VersionInfo& version, const std::string& component) {
  std::map<DType, std::int64_t> bytes;
  for (const TensorInfo& tensor : version.tensors) {
    if (tensor.key.component == component && can_cast(tensor.dtype, DType::float32))
      bytes[tensor.dtype] += tensor.bytes();
  }
  const auto most = std::ranges::max_element(bytes, {}, [](const auto& one) { return one.second; });
  return most == bytes.end() ? "" : std::string(dtype_name(most->first));
}

/// `from_pretrained` converts the weights to the config's dtype, and training may have had another.
/// The text is edited in place, since Python's JSON may have numbers that others cannot read.
std::string with_dtype(const std::string& config, const std::string& dtype) {
  const std::regex member(R"re(("(?:torch_)?dtype"\s{0,80}:\s{0,80}")b?float\d\d")re");
  return dtype.empty() ? config : std::regex_replace(config, member, "$1" + dtype + '"');
}

std::map<std::string, std::string> files_in(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& name : names_in(folder)) {
    if (goes_with_weights(name) && fs::is_regular_file(folder / name))
      files[name] = read_file(fs::canonical(folder / name), max_model_file_bytes).value_or("");
  }
  return files;
}

std::map<std::string, std::string> files_of_origin(const VersionInfo& version,
                                                   const std::string& component) {
  const std::string start = component == "model" ? version.provenance.model_folder : "";
  const std::string folder = has_config(start) ? start : noted(version, component, "folder");
  if (has_config(folder)) return files_in(folder);
  Log().warning("the export has no {}tokenizer, since {}; --config-from names a folder with them",
                noted(version, component, "config").empty() ? "config and no " : "",
                start.empty() ? "the run did not start from a model's folder"
                              : printable(start) + " has no config.json any more");
  return {};
}

/// Whether a config is for the class that the saved model's own config names.
bool has_class_of(const std::string& config, const std::string& own) {
  const Json parsed = Json::parse(own, nullptr, false);
  const auto name = parsed.is_object() ? parsed.value("architectures", Json()) : Json();
  return !name.is_array() || name.empty() || config.find(name[0].dump()) != std::string::npos;
}

}  // namespace

std::string model_folder_of(const fs::path& weights) {
  const std::string folder = fs::absolute(weights).lexically_normal().parent_path();
  return has_config(folder) && is_utf8(folder) ? folder : "";
}

void add_model_files(const VersionInfo& version, const Export& options, const fs::path& destination,
                     Output& output) {
  const bool named = !options.config_from.empty();
  if (named && !has_config(options.config_from))
    fail_at(options.config_from, ErrorKind::misuse, "it is not a folder with a config.json");
  auto files = named ? files_in(options.config_from) : files_of_origin(version, options.component);
  // The saved model may have another head than the one that it started from.
  const std::string own = noted(version, options.component, "config");
  const bool takes_own = !own.empty() && !(named && has_class_of(files[model_config], own));
  if (takes_own && named)
    Log().warning(
        "the config is the saved model's own, since the one that is named is for another class");
  if (takes_own) files[model_config] = own;
  for (auto& [name, text] : files) {
    if (name == model_config) text = with_dtype(text, main_dtype(version, options.component));
    if (named || (takes_own && name == model_config) || !fs::exists(destination / name)) {
      write_file(output.add(name), text);
    } else if (read_file(fs::canonical(destination / name), max_model_file_bytes) != text) {
      Log().warning("{} is not the run's own, and is left; --config-from replaces it",
                    (destination / name).string());
    }
  }
}

}  // namespace shardkeep
