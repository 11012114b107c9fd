#include "catalog/manifest.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/hash.hpp"
#include "catalog/document.hpp"
#include "catalog/provenance.hpp"
#include "layout/plan.hpp"

namespace shardkeep {
namespace {

constexpr auto lowest = std::numeric_limits<std::int64_t>::min();
constexpr auto highest = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t max_file_bytes = std::int64_t{1} << 60;

Json file_json(const DataFile& file) {
  Json metadata = Json::array();
  for (const Range range : file.metadata) metadata.push_back({range.begin, range.size()});
  Json stored{{"bytes", file.bytes},
              {"version_id", file.version_id},
              {"metadata", std::move(metadata)},
              {"metadata_checksum", to_hex(file.metadata_checksum)}};
  for (const auto& [component, named] : file.model_files) {
    for (const auto& [name, place] : named)
      stored["model_files"][component][name] = {place.begin, place.size()};
  }
  return stored;
}

DataFile parse_file(const Json& stored) {
  DataFile file;
  file.bytes = integer_in(stored.at("bytes"), 0, max_file_bytes);
  file.version_id = id_in(stored.at("version_id"));
  file.metadata_checksum = from_hex(stored.at("metadata_checksum").get<std::string>());
  std::int64_t end = 0;
  std::int64_t total = 0;
  for (const Json& extent : stored.at("metadata")) {
    const auto begin = integer_in(extent.at(0), end, file.bytes);
    end = begin + integer_in(extent.at(1), 0, std::min(file.bytes - begin, (1 << 30) - total));
    total += end - begin;
    file.metadata.push_back({begin, end});
  }
  total = 0;
  for (const auto& [component, named] : stored.value("model_files", Json::object_t())) {
    for (const auto& [name, place] : named.get_ref<const Json::object_t&>()) {
      const auto begin = integer_in(place.at(0), 0, file.bytes);
      const auto bytes = integer_in(place.at(1), 0, file.bytes - std::max(begin, total));
      total += bytes;
      file.model_files[component][name] = {begin, begin + bytes};
    }
  }
  return file;
}

Json tensor_json(const TensorInfo& tensor, std::int64_t checksum_offset) {
  Json stored = Json::object();
  stored["component"] = tensor.key.component;
  stored["name"] = tensor.key.name;
  if (!tensor.key.holder.empty()) stored["holder"] = tensor.key.holder;
  if (tensor.is_json) stored["json"] = true;
  stored["dtype"] = dtype_name(tensor.dtype);
  stored["shape"] = tensor.shape;
  stored["file"] = tensor.file;
  stored["dataset"] = tensor.dataset;
  stored["offset"] = tensor.offset_bytes;
  stored["checksums_offset"] = checksum_offset;
  stored["digest"] = to_hex(tensor.digest);
  if (!tensor.layout.empty()) stored["layout"] = tensor.layout;
  if (!tensor.ranks.empty()) stored["ranks"] = tensor.ranks;
  if (tensor.holding != 0) stored["holding"] = to_hex(tensor.holding);
  return stored;
}

void parse_tensor(const Json& stored, Manifest& manifest) {
  TensorInfo tensor;
  tensor.key = {stored.at("component"), stored.at("name"), stored.value("holder", "")};
  const auto refuse = [&](const std::string& cause, ErrorKind kind = ErrorKind::damaged) {
    throw Error(kind, cause, {.tensor = tensor.key.text()});
  };
  if (!manifest.tensors.empty() && tensor.key <= manifest.tensors.back().key) {
    refuse("it is listed twice, or out of order");
  }
  const auto& name = stored.at("dtype").get_ref<const std::string&>();
  const auto dtype = dtype_named(name);
  if (!dtype) {
    refuse(fmt::format("its dtype {:?} needs a newer shardkeep", name.substr(0, 40)),
           ErrorKind::unsupported);
  }
  tensor.dtype = dtype.value_or(DType::uint8);
  for (const Json& size : stored.at("shape").get_ref<const Json::array_t&>()) {
    tensor.shape.push_back(integer_in(size, 0, highest));
  }
  if (const auto problem = shape_problem(tensor.shape, tensor.dtype)) refuse(*problem);
  tensor.is_json = stored.value("json", false);
  if (tensor.is_json && tensor.bytes() > max_manifest_bytes) refuse("the value is too large");
  tensor.layout = stored.value("layout", "");
  if (stored.contains("ranks")) tensor.ranks = ranks_in(stored["ranks"]);
  if (stored.contains("holding")) tensor.holding = from_hex(stored["holding"].get<std::string>());
  tensor.file = stored.at("file");
  tensor.dataset = stored.at("dataset");
  tensor.digest = from_hex(stored.at("digest").get_ref<const std::string&>());

  const auto file = manifest.files.find(tensor.file);
  if (file == manifest.files.end()) refuse("its file is not listed");
  tensor.offset_bytes = integer_in(stored.at("offset"), 0, max_file_bytes);
  const auto table = integer_in(stored.at("checksums_offset"), 0, max_file_bytes);
  if (tensor.offset_bytes + tensor.bytes() > file->second.bytes ||
      table + 8 * block_count(tensor.bytes(), manifest.block_bytes) > file->second.bytes) {
    refuse("it reaches past the end of its file");
  }
  manifest.tensors.push_back(std::move(tensor));
  manifest.checksum_offsets.push_back(table);
}

constexpr std::array<std::pair<const char*, NonFinite>, 3> non_finite_names{
    {{"nan", has_nan}, {"inf", has_plus_infinity}, {"-inf", has_minus_infinity}}};

Json non_finite_json(const std::map<TensorKey, NonFiniteValues>& tensors) {
  Json stored = Json::array();
  for (const auto& [key, values] : tensors) {
    Json entry{{"component", key.component}, {"name", key.name}};
    if (!key.holder.empty()) entry["holder"] = key.holder;
    for (const auto& [name, bit] : non_finite_names) {
      if ((values.held & bit) != 0) entry[name] = (values.usual & bit) != 0 ? "usual" : "kept";
      if ((values.fresh & bit) != 0) entry[name] = "new";
    }
    stored.push_back(std::move(entry));
  }
  return stored;
}

std::map<TensorKey, NonFiniteValues> parse_non_finite(const Json& stored) {
  std::map<TensorKey, NonFiniteValues> tensors;
  for (const Json& entry : stored.get_ref<const Json::array_t&>()) {
    auto& values = tensors[{entry.at("component"), entry.at("name"), entry.value("holder", "")}];
    for (const auto& [name, bit] : non_finite_names) {
      if (entry.contains(name)) values.held |= bit;
      if (entry.value(name, "") == "usual") values.usual |= bit;
      if (entry.value(name, "") == "new") values.fresh |= bit;
    }
  }
  return tensors;
}

void parse_header(const Json& stored, Manifest& manifest) {
  manifest.version = integer_in(stored.at("version"), 1, max_version);
  manifest.id = id_in(stored.at("id"));
  manifest.run_id = id_in(stored.at("run_id"));
  manifest.parent = integer_in(stored.at("parent"), 0, manifest.version - 1);
  manifest.sequence = integer_in(stored.at("sequence"), 0, max_version);
  manifest.abandoned = VersionSet::from_json(stored.at("abandoned"));
  if (!stored.at("snapshot").is_null()) manifest.snapshot = stored["snapshot"];
  manifest.increments = static_cast<int>(integer_in(stored.at("increments"), 0, 1 << 30));
  manifest.step = integer_in(stored.at("step"), lowest, highest);
  if (!stored.at("epoch").is_null()) manifest.epoch = integer_in(stored["epoch"], lowest, highest);
  manifest.time_seconds = stored.at("time");
  manifest.ranks = static_cast<int>(integer_in(stored.at("ranks"), 1, 1 << 30));
  manifest.block_bytes = integer_in(stored.at("block_bytes"), min_block_bytes, max_block_bytes);
  if (!std::has_single_bit(static_cast<std::uint64_t>(manifest.block_bytes))) {
    fail(ErrorKind::damaged, "the block size {} is not a power of two", manifest.block_bytes);
  }
  if (const Json job = stored.value("job_id", Json()); !job.is_null()) manifest.job_id = job;
  manifest.restart_count =
      static_cast<int>(integer_in(stored.value("restart_count", Json(0)), 0, 1 << 30));
  if (const auto cost = stored.find("cost"); cost != stored.end()) {
    manifest.cost = {cost->at("stall"), cost->at("seconds"),
                     integer_in(cost->at("bytes"), 0, highest)};
  }
  manifest.stats = StatsSeal::in(stored);
  if (stored.contains("non_finite")) manifest.non_finite = parse_non_finite(stored["non_finite"]);
  manifest.config = decode(stored.at("config"));
  manifest.metrics = decode(stored.at("metrics"));
  manifest.extra = decode(stored.at("extra"));
  manifest.attributes = decode(stored.at("attributes"));
  if (!manifest.metrics.is_object() || !manifest.attributes.is_object()) {
    fail(ErrorKind::damaged, "its metrics and attributes must be objects");
  }
}

void parse_values(const Json& stored, Manifest& manifest) {
  for (const auto& [component, named] : stored.get_ref<const Json::object_t&>()) {
    for (const auto& [name, value] : named.get_ref<const Json::object_t&>())
      manifest.values[component][name] = decode(value);
  }
}

Json object_or_empty(const Json& value) {
  if (!value.is_null() && !value.is_object())
    fail(ErrorKind::misuse, "metrics and attributes must be objects");
  return value.is_null() ? Json::object() : encode(value);
}

}  // namespace

Manifest only_files(const Manifest& manifest, const std::set<std::string>& files) {
  Manifest some;
  some.version = manifest.version;
  some.block_bytes = manifest.block_bytes;
  for (const auto& name : files) some.files[name] = manifest.files.at(name);
  for (std::size_t i = 0; i < manifest.tensors.size(); ++i) {
    if (!files.contains(manifest.tensors[i].file)) continue;
    some.tensors.push_back(manifest.tensors[i]);
    some.checksum_offsets.push_back(manifest.checksum_offsets[i]);
  }
  return some;
}

void sort_tensors(Manifest& manifest) {
  if (std::ranges::is_sorted(manifest.tensors, {}, &TensorInfo::key)) return;
  std::vector<std::pair<TensorInfo, std::int64_t>> tensors;
  tensors.reserve(manifest.tensors.size());
  for (std::size_t i = 0; i < manifest.tensors.size(); ++i)
    tensors.emplace_back(std::move(manifest.tensors[i]), manifest.checksum_offsets[i]);
  std::ranges::sort(tensors, {}, [](const auto& entry) -> auto& { return entry.first.key; });
  for (std::size_t i = 0; i < tensors.size(); ++i)
    std::tie(manifest.tensors[i], manifest.checksum_offsets[i]) = std::move(tensors[i]);
}

std::string manifest_text(const Manifest& manifest) {
  Json values = Json::object();
  Json hints = Json::object();
  for (const auto& [component, named] : manifest.values) {
    for (const auto& [name, value] : named)
      (name.starts_with(hint_prefix) ? hints : values)[component][name] = encode(value);
  }
  Json files = Json::object();
  for (const auto& [name, file] : manifest.files) files[name] = file_json(file);
  std::string members = members_text({
      {"version", manifest.version},
      {"id", manifest.id},
      {"run_id", manifest.run_id},
      {"parent", manifest.parent},
      {"sequence", manifest.sequence},
      {"abandoned", manifest.abandoned.to_json()},
      {"snapshot", manifest.snapshot.empty() ? Json() : Json(manifest.snapshot)},
      {"increments", manifest.increments},
      {"step", manifest.step},
      {"epoch", manifest.epoch ? Json(*manifest.epoch) : Json()},
      {"time", manifest.time_seconds},
      {"ranks", manifest.ranks},
      {"job_id", manifest.job_id.empty() ? Json() : Json(manifest.job_id)},
      {"restart_count", manifest.restart_count},
      {"block_bytes", manifest.block_bytes},
      {"config", encode(manifest.config)},
      {"metrics", object_or_empty(manifest.metrics)},
      {"extra", encode(manifest.extra)},
      {"attributes", object_or_empty(manifest.attributes)},
      {"provenance", encode(provenance_json(manifest.provenance))},
      {"values", std::move(values)},
      {"files", std::move(files)},
  });
  if (const auto& cost = manifest.cost) {
    members += fmt::format(",\n\"cost\":{{\"stall\":{:.6f},\"seconds\":{:.6f},\"bytes\":{}}}",
                           cost->stall_seconds, cost->seconds, cost->written_bytes);
  }
  if (manifest.stats) members += ",\n\"stats\":" + manifest.stats->to_json().dump();
  if (manifest.non_finite)
    members += ",\n\"non_finite\":" + non_finite_json(*manifest.non_finite).dump();
  if (!hints.empty()) members += ",\n\"hints\":" + hints.dump();
  members += ",\n\"tensors\":[";
  for (std::size_t i = 0; i < manifest.tensors.size(); ++i) {
    members += i == 0 ? "\n" : ",\n";
    members += tensor_json(manifest.tensors[i], manifest.checksum_offsets[i]).dump();
  }
  std::string text = seal(members + "]");
  if (std::ssize(text) > max_manifest_bytes || std::ssize(manifest.tensors) > max_tensors) {
    fail(ErrorKind::misuse,
         "a manifest of {} bytes and {} tensors is above the limits of {} and {}; store large "
         "values as tensors",
         text.size(), manifest.tensors.size(), max_manifest_bytes, max_tensors);
  }
  return text;
}

Manifest parse_manifest(std::string_view text) {
  return read_document(text, [](const Json& stored) {
    Manifest manifest;
    parse_header(stored, manifest);
    parse_values(stored.at("values"), manifest);
    if (stored.contains("hints")) parse_values(stored["hints"], manifest);
    manifest.provenance = stored_provenance(stored, manifest);
    for (const auto& [name, file] : stored.at("files").get_ref<const Json::object_t&>()) {
      if (!is_data_file_name(name)) {
        fail(ErrorKind::damaged, "{:?} is not the name of a file beside it", name.substr(0, 300));
      }
      DataFile& parsed = manifest.files[name] = parse_file(file);
      parsed.linked_name = linked_file_name(name, parsed.version_id);
    }
    const auto& tensors = stored.at("tensors").get_ref<const Json::array_t&>();
    if (std::ssize(tensors) > max_tensors) {
      fail(ErrorKind::damaged, "{} tensors are above the limit of {}", tensors.size(), max_tensors);
    }
    manifest.tensors.reserve(tensors.size());
    for (const Json& tensor : tensors) parse_tensor(tensor, manifest);
    return manifest;
  });
}

std::string DataFile::identity() const {
  return fmt::format("{}-{}", version_id, to_hex(checksum(linked_name)));
}

std::string config_text(const Json& config) {
  return encode(config.is_null() ? Json::object() : config).dump(2) + "\n";
}

std::string read_manifest_text(const fs::path& folder, const StoragePtr& storage) {
  if (fs::is_symlink(folder)) {
    fail_at(folder, ErrorKind::damaged,
            "it is a symbolic link, which is never followed; put the folder itself there");
  }
  auto text = storage->is_remote() || fs::is_directory(folder)
                  ? storage->read(folder / manifest_name, max_manifest_bytes)
                  : std::nullopt;
  if (!text) fail_at(folder / manifest_name, ErrorKind::damaged, "the file is missing");
  return std::move(*text);
}

Manifest read_manifest(const fs::path& folder, const StoragePtr& storage) {
  return at_site({.path = folder / manifest_name},
                 [&] { return parse_manifest(read_manifest_text(folder, storage)); });
}

std::optional<Manifest> sound_manifest(const fs::path& folder, const StoragePtr& storage) {
  try {
    return read_manifest(folder, storage);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    return std::nullopt;
  }
}

const Json* value_in(const VersionInfo& version, const std::string& component,
                     const std::string& name) {
  const auto values = version.values.find(component);
  if (values == version.values.end()) return nullptr;
  const auto value = values->second.find(name);
  return value == values->second.end() ? nullptr : &value->second;
}

Json attributes_of(const VersionInfo& version, const TensorKey& key) {
  const Json* hint = value_in(version, key.component, attributes_prefix + key.name);
  return hint != nullptr && hint->is_object() ? *hint : Json::object();
}

}  // namespace shardkeep
