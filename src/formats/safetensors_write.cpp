#include <algorithm>
#include <regex>

#include "base/buffer.hpp"
#include "base/folder.hpp"
#include "base/log.hpp"
#include "base/suggestion.hpp"
#include "catalog/manifest.hpp"
#include "formats/safetensors.hpp"
#include "formats/safetensors_types.hpp"
#include "layout/pieces.hpp"
#include "layout/replica_copies.hpp"

namespace shardkeep {
namespace {

using Tensors = std::vector<const Outgoing*>;

[[noreturn]] void refuse_tensor(const std::string& name) {
  throw Error(ErrorKind::unsupported,
              "safetensors has no place for its dtype or name, or for per-rank state",
              {.tensor = name});
}

std::string_view safetensors_name(const Outgoing& tensor) {
  const auto* const type =
      std::ranges::find(safetensors_types, tensor.dtype, &SafetensorsType::dtype);
  if (type == safetensors_types.end() || tensor.name == "__metadata__") refuse_tensor(tensor.name);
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
                           [](const Outgoing* tensor) { return element_bytes(tensor->dtype); });
  Json header{{"__metadata__", metadata}};
  std::int64_t at = 0;
  for (const Outgoing* tensor : tensors) {
    header[tensor->name] = {{"dtype", safetensors_name(*tensor)},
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
  for (const Outgoing* tensor : tensors) {
    copier.copy(tensor->read, {0, tensor->bytes()}, file, at);
    at += tensor->bytes();
  }
  file.sync();
}

/// The floating-point type that most bytes have.
std::optional<DType> main_dtype(const std::vector<Outgoing>& tensors) {
  std::map<DType, std::int64_t> bytes;
  for (const Outgoing& tensor : tensors) {
    if (can_cast(tensor.dtype, DType::float32)) bytes[tensor.dtype] += tensor.bytes();
  }
  const auto most = std::ranges::max_element(bytes, {}, [](const auto& one) { return one.second; });
  return most == bytes.end() ? std::nullopt : std::optional(most->first);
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

void write_shards(Copier& copier, const std::vector<Outgoing>& tensors, const Json& metadata,
                  std::int64_t max_shard_bytes, Output& output) {
  std::vector<Tensors> shards;
  std::int64_t total = 0;
  std::int64_t in_shard = 0;
  for (const Outgoing& tensor : tensors) {
    if (shards.empty() || in_shard + tensor.bytes() > max_shard_bytes) {
      shards.emplace_back();
      in_shard = 0;
    }
    shards.back().push_back(&tensor);
    in_shard += tensor.bytes();
    total += tensor.bytes();
  }
  Json index{{"metadata", {{"total_size", total}}}};
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const std::string name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    write_shard(copier, shards[i], metadata, output.add(name));
    for (const Outgoing* tensor : shards[i]) index["weight_map"][tensor->name] = name;
  }
  write_file(output.add("model.safetensors.index.json"), index.dump(2) + "\n");
}

}  // namespace

std::vector<Outgoing> outgoing_tensors(const Contents& version, const std::string& component) {
  const VersionInfo& info = version.info();
  std::vector<Outgoing> tensors;
  std::vector<std::string> components;
  for (const TensorInfo& tensor : info.tensors) {
    components.push_back(tensor.key.component);
    if (tensor.key.component != component || are_copies(tensor.key)) continue;
    if (!tensor.key.holder.empty()) refuse_tensor(tensor.key.text());
    tensors.push_back({tensor.key.name, tensor.dtype, tensor.shape, bytes_of(version, tensor.key)});
  }
  if (tensors.empty()) {
    fail(ErrorKind::misuse, "version {} has no tensors in a component {:?}{}", info.version,
         component, suggestion(component, components));
  }
  if (has_values(info, component))
    Log().warning("the values of {} are left out: safetensors holds only tensors", component);
  return tensors;
}

void write_safetensors(const VersionInfo& version, const std::vector<Outgoing>& tensors,
                       const FolderFiles& files, const fs::path& destination, const Export& options,
                       const Progress& progress) {
  Json metadata{{"format", "pt"}};
  if (version.provenance.imported_from == "safetensors") {
    for (const auto& [key, value] : version.provenance.kept.items()) {
      if (value.is_string()) metadata[key] = value;
    }
  }
  Tensors all;
  std::int64_t total = 0;
  for (const Outgoing& tensor : tensors) {
    all.push_back(&tensor);
    total += tensor.bytes();
  }

  Copier copier(total, progress);
  const bool is_folder = is_folder_export(destination, options);
  Output output(destination, is_folder ? Output::Kind::folder : Output::Kind::file, options.force);
  const auto dtype = main_dtype(tensors);
  for (const auto& [name, text] : files)
    write_file(output.add(name), name == model_config && dtype ? with_dtype(text, *dtype) : text);
  const bool is_adapter = files.contains(adapter_config);
  if (is_adapter) {  // PEFT reads no shards.
    write_shard(copier, all, metadata, output.add("adapter_model.safetensors"));
  } else if (options.max_shard_bytes == 0) {
    write_shard(copier, all, metadata, output.add("model.safetensors"));
  } else {
    write_shards(copier, tensors, metadata, options.max_shard_bytes, output);
  }
  output.publish();
  if (is_folder && !is_adapter) remove_older_weights(output);
}

}  // namespace shardkeep
