#include "formats/hub.hpp"

#include <regex>

#include "base/json.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace shardkeep {
namespace {

constexpr const char* generation_config = "generation_config.json";

/// Whether a config is for the class that the saved model's own config names.
bool has_class_of(const std::string& config, const std::string& own) {
  const Json parsed = Json::parse(own, nullptr, false);
  const auto name = parsed.is_object() ? parsed.value("architectures", Json()) : Json();
  return !name.is_array() || name.empty() || config.find(name[0].dump()) != std::string::npos;
}

/// Whether the settings say something else than the config that they were derived from at first.
bool departs_from(const std::string& settings, const std::string& config) {
  const Json ours = Json::parse(settings, nullptr, false);
  const Json first = Json::parse(config, nullptr, false);
  if (!ours.is_object() || !first.is_object()) return false;
  for (const auto& [key, value] : ours.items())
    if (key != "transformers_version" && first.value(key, value) != value) return true;
  return false;
}

/// The saved model's settings for generation, or empty. Those that transformers has merely derived
/// from an unchanged config yield to the file of the folder that the run started from.
std::string own_generation(const VersionInfo& version, const std::string& component,
                           const FolderFiles& files) {
  const std::string derived = noted(version, component, "default_generation");
  if (derived.empty()) return noted(version, component, "generation");
  const auto file = files.find(generation_config), config = files.find(model_config);
  const bool yields =
      file != files.end() && config != files.end() && !departs_from(derived, config->second);
  return yields ? file->second : derived;
}

void warn_of_no_files(const VersionInfo& version, const std::string& component, bool has_config) {
  std::string folder = component == "model" ? version.provenance.model_folder : "";
  if (folder.empty()) folder = noted(version, component, "folder");
  const char* lacks = has_config ? "no tokenizer" : "no config and no tokenizer";
  if (folder.empty()) {
    Log().warning(
        "the export has {}, since the run did not start from a model's folder; "
        "--config-from names a folder with them",
        lacks);
  } else {
    Log().warning(
        "the export has {}, since the version only names their folder; pass "
        "--config-from {} if that still has the same model",
        lacks, printable(folder));
  }
}

}  // namespace

std::string noted(const VersionInfo& version, const std::string& component, const char* what) {
  const auto values = version.values.find(component);
  if (values == version.values.end()) return {};
  const auto value = values->second.find(fmt::format("{}pretrained/{}", hint_prefix, what));
  return value != values->second.end() && value->second.is_string() ? value->second : "";
}

// The text is edited in place, since Python's JSON may have numbers that others cannot read.
std::string with_dtype(const std::string& config, DType dtype) {
  const std::regex member(R"re(("(?:torch_)?dtype"\s{0,80}:\s{0,80}")b?float\d\d")re");
  return std::regex_replace(config, member, fmt::format("$1{}\"", dtype_name(dtype)));
}

std::string model_folder_of(const fs::path& weights) {
  const std::string folder = fs::absolute(weights).lexically_normal().parent_path();
  return is_model_folder(folder) && is_utf8(folder) ? folder : "";
}

bool is_folder_export(const fs::path& destination, const Export& options) {
  return options.max_shard_bytes > 0 || !options.config_from.empty() ||
         !destination.has_filename() || fs::is_directory(destination);
}

bool has_config_beside(const Contents& version, const fs::path& destination,
                       const Export& options) {
  const auto has_noted = [&](const char* what) {
    return !noted(version.info(), options.component, what).empty();
  };
  return is_folder_export(destination, options) &&
         (!options.config_from.empty() || has_noted("config") || has_noted("adapter") ||
          is_model_folder(destination) || !version.model_files(options.component).empty());
}

ExportedFiles files_to_export(const Contents& version, const fs::path& destination,
                              const Export& options) {
  const VersionInfo& info = version.info();
  const bool named = !options.config_from.empty();
  if (named && !is_model_folder(options.config_from))
    fail_at(options.config_from, ErrorKind::misuse, "it is not a folder with a config.json");
  FolderFiles files =
      named ? read_model_folder(options.config_from) : version.model_files(options.component);
  const FolderFiles there = read_model_folder(destination);
  const std::string own_adapter = noted(info, options.component, "adapter");
  const std::string own =
      own_adapter.empty() ? noted(info, options.component, "config") : own_adapter;
  if (files.empty() && there.empty() && own_adapter.empty())
    warn_of_no_files(info, options.component, !own.empty());

  const FolderFiles& first = files.empty() ? there : files;
  const bool is_adapter = own.empty()
                              ? first.contains(adapter_config) && !first.contains(model_config)
                              : !own_adapter.empty();
  const std::string config = is_adapter ? adapter_config : model_config;
  files.erase(is_adapter ? model_config : adapter_config);
  if (is_adapter) files.erase(generation_config);
  if (!is_adapter && there.contains(adapter_config)) {
    fail_at(destination, ErrorKind::misuse,
            "it holds an adapter, which from_pretrained would add to these weights");
  }
  // The saved model may have another head than the one that it started from.
  const bool takes_own =
      !own.empty() && (is_adapter || !named || !has_class_of(files[config], own));
  if (takes_own && named && !is_adapter)
    Log().warning(
        "the config is the saved model's own, since the one that is named is for another class");
  const std::string generation = takes_own || !files.contains(generation_config)
                                     ? own_generation(info, options.component, files)
                                     : "";
  bool is_own = !named && !info.provenance.imported_from.empty() && files.contains(config);
  for (const auto& [name, text] : named ? FolderFiles() : there) {
    const bool is_config = name == config;
    if ((is_config && takes_own) || (name == generation_config && !generation.empty())) continue;
    if (files.contains(name) && files[name] != text) {
      Log().warning("{} is not the run's own, and is left; --config-from replaces it",
                    (destination / name).string());
      is_own = is_own && !is_config;
    }
    files.erase(name);
    if (is_config) files[name] = text;  // It is checked too, and gets the weights' dtype.
  }
  if (takes_own) files[config] = own;
  if (!generation.empty()) files[generation_config] = generation;
  return {std::move(files), is_own || takes_own};
}

}  // namespace shardkeep
