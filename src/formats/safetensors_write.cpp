#include <algorithm>
#include <regex>

#include "base/buffer.hpp"
#include "base/folder.hpp"
#include "base/log.hpp"
#include "base/suggestion.hpp"
#include "catalog/manifest.hpp"
#include "formats/hub.hpp"
#include "formats/safetensors.hpp"
#include "formats/safetensors_types.hpp"
#include "layout/replica_copies.hpp"

namespace shardkeep {
namespace {

using Tensors = std::vector<const TensorInfo*>;

std::string_view safetensors_name(const TensorInfo& tensor) {
  const auto* const type =
      std::ranges::find(safetensors_types, tensor.dtype, &SafetensorsType::dtype);
  if (type == safetensors_types.end() || !tensor.key.holder.empty() ||
      tensor.key.name == "__metadata__") {
    throw Error(ErrorKind::unsupported,
                "safetensors has no place for its dtype or name, or for per-rank state",
                {.tensor = tensor.key.text()});
  }
  return type->name;
}

bool has_values(const VersionInfo& version, const std::string& component) {
  const auto values = version.values.find(component);
  return values != version.values.end() &&
         !std::ranges::all_of(values->second,
                              [](const auto& one) { return one.first.starts_with(hint_prefix); });
}

void write_shard(Copier& copier, Tensors tensors, const Json& metadata, const fs::path& path) {
  // The widest elements go first, which aligns every tensor.
  std::ranges::stable_sort(tensors, std::greater{},
                           [](const TensorInfo* tensor) { return element_bytes(tensor->dtype); });
  Json header{{"__metadata__", metadata}};
  std::int64_t at = 0;
  for (const TensorInfo* tensor : tensors) {
    header[tensor->key.name] = {{"dtype", safetensors_name(*tensor)},
                                {"shape", tensor->shape},
                                {"data_offsets", {at, at + tensor->bytes()}}};
    at += tensor->bytes();
  }
  std::string text = header.dump();
  const auto length = round_up(std::ssize(text), 8);
  text.resize(length, ' ');
  File file = File::open_to_write(path);
  file.write(0, std::as_bytes(std::span(&length, 1)));
  file.write(8, text);
  at = 8 + length;
  for (const TensorInfo* tensor : tensors) {
    copier.copy(tensor->key, {0, tensor->bytes()}, file, at);
    at += tensor->bytes();
  }
  file.sync();
}

/// Loaders differ in which they prefer, so the weights that an export replaces must go.
void remove_older_weights(const Output& output) {
  const std::regex weights(R"(model(-\d{5}-of-\d{5})?\.safetensors(\.index\.json)?)");
  for (const auto& name : names_in(output.destination())) {
    if (std::regex_match(name, weights) && !output.has(name))
      remove_path(output.destination() / name);
  }
  sync_folder(output.destination());
}

}  // namespace

void write_safetensors(const Contents& version, const fs::path& destination, const Export& options,
                       const Progress& progress) {
  const VersionInfo& info = version.info();
  std::vector<Tensors> shards;
  std::int64_t total = 0;
  std::int64_t in_shard = 0;
  for (const TensorInfo& tensor : info.tensors) {
    if (tensor.key.component != options.component || are_copies(tensor.key)) continue;
    if (shards.empty() ||
        (options.max_shard_bytes > 0 && in_shard + tensor.bytes() > options.max_shard_bytes)) {
      shards.emplace_back();
      in_shard = 0;
    }
    shards.back().push_back(&tensor);
    in_shard += tensor.bytes();
    total += tensor.bytes();
  }
  if (shards.empty()) {
    std::vector<std::string> components;
    components.reserve(info.tensors.size());
    for (const TensorInfo& tensor : info.tensors) components.push_back(tensor.key.component);
    fail(ErrorKind::misuse, "version {} has no tensors in a component {:?}{}", info.version,
         options.component, suggestion(options.component, components));
  }
  if (has_values(info, options.component))
    Log().warning("the values of {} are left out: safetensors holds only tensors",
                  options.component);
  Json metadata{{"format", "pt"}};
  if (info.provenance.imported_from == "safetensors") {
    for (const auto& [key, value] : info.provenance.kept.items()) {
      if (value.is_string()) metadata[key] = value;
    }
  }

  Copier copier(version, total, progress);
  const bool is_folder = options.max_shard_bytes > 0 || !options.config_from.empty() ||
                         !destination.has_filename() || fs::is_directory(destination);
  Output output(destination, is_folder ? Output::Kind::folder : Output::Kind::file, options.force);
  if (is_folder) add_model_files(info, options, destination, output);
  if (options.max_shard_bytes == 0) {
    write_shard(copier, shards[0], metadata, output.add("model.safetensors"));
  } else {
    Json index{{"metadata", {{"total_size", total}}}};
    for (std::size_t i = 0; i < shards.size(); ++i) {
      const std::string name =
          fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
      write_shard(copier, shards[i], metadata, output.add(name));
      for (const TensorInfo* tensor : shards[i]) index["weight_map"][tensor->key.name] = name;
    }
    write_file(output.add("model.safetensors.index.json"), index.dump(2) + "\n");
  }
  output.publish();
  if (is_folder) remove_older_weights(output);
}

}  // namespace shardkeep
