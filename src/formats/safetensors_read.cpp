#include <algorithm>

#include "base/error.hpp"
#include "base/folder.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "catalog/manifest.hpp"
#include "formats/detect.hpp"
#include "formats/hub.hpp"
#include "formats/safetensors.hpp"
#include "formats/safetensors_types.hpp"

namespace shardkeep {
namespace {

constexpr std::int64_t max_header_bytes = 100'000'000;

class SafetensorsSource final : public BlockSource {
 public:
  explicit SafetensorsSource(const fs::path& path) {
    info_.ranks = 1;
    info_.block_bytes = 1 << 20;
    info_.provenance = {.imported_from = "safetensors",
                        .model_folder = model_folder_of(path),
                        .bare_weights = true};
    at_site({.path = path}, [&] {
      try {
        if (path.extension() == ".json") {
          add_index(path);
        } else {
          add_file(path);
        }
      } catch (const Json::exception& error) {
        fail(ErrorKind::damaged, "a field is missing or wrong: {}", error.what());
      }
    });
    info_.extra = {{"safetensors", info_.provenance.kept}};
    // A warm start compares it with the live adapter's.
    if (const fs::path config = path.parent_path() / adapter_config; fs::is_regular_file(config)) {
      const std::string text = read_file(fs::canonical(config), max_header_bytes).value_or("");
      if (!is_utf8(text)) fail_at(config, ErrorKind::damaged, "it is not UTF-8");
      info_.values["model"][fmt::format("{}pretrained/adapter", hint_prefix)] = text;
    }
  }

  [[nodiscard]] const VersionInfo& info() const override { return info_; }
  Blob& open(int tensor) override { return *files_.at(info_.tensors[tensor].file); }
  [[nodiscard]] std::vector<Checksums> checksums(std::span<const int> tensors) override {
    return std::vector<Checksums>(tensors.size());
  }
  [[nodiscard]] ErrorSite site_of(int tensor) const override {
    return {.path = info_.tensors[tensor].file, .tensor = info_.tensors[tensor].key.text()};
  }

 private:
  void add_index(const fs::path& path) {
    const Json index = parse_json(read_file(fs::canonical(path), max_header_bytes).value_or(""));
    const auto shards = index.at("weight_map").get<std::map<std::string, std::string>>();
    for (const auto& [name, shard] : shards) {
      const fs::path file = path.parent_path() / shard;
      if (fs::path(shard).filename() != shard)
        fail(ErrorKind::damaged, "the shard {:?} is not a file beside it", shard);
      if (!fs::exists(file)) fail(ErrorKind::damaged, "the shard {:?} is missing", shard);
      if (!files_.contains(file)) at_site({.path = file}, [&] { add_file(file); });
      const TensorInfo* tensor = info_.find({"model", name});
      if (tensor == nullptr || tensor->file != file)
        fail(ErrorKind::damaged, "{:?} is not in its shard {:?}", name, shard);
    }
  }

  void add_file(const fs::path& path) {
    // A model hub's cache is made of symbolic links.
    Blob& file = *files_.emplace(path, file_system()->open(fs::canonical(path))).first->second;
    std::int64_t length = -1;
    if (file.size() >= 8) file.read(0, std::as_writable_bytes(std::span(&length, 1)));
    if (length < 2 || length > max_header_bytes)
      fail(ErrorKind::damaged, "it does not start as a safetensors file does");
    if (8 + length > file.size()) fail(ErrorKind::damaged, "it is cut short inside its header");
    std::string text(length, ' ');
    file.read(8, std::as_writable_bytes(std::span(text)));

    std::vector<Range> places;
    const Json header = parse_json(text);
    for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
      if (name != "__metadata__") {
        places.push_back(
            at_site({.tensor = name}, [&] { return add_tensor(path, 8 + length, name, entry); }));
      } else if (!entry.is_null()) {
        info_.provenance.kept.update(entry);
      }
    }
    check_places(std::move(places), file.size() - 8 - length);
    std::ranges::sort(info_.tensors, {}, &TensorInfo::key);
    if (const auto twice = std::ranges::adjacent_find(info_.tensors, {}, &TensorInfo::key);
        twice != info_.tensors.end()) {
      fail(ErrorKind::damaged, "{:?} is in two shards", twice->key.name);
    }
  }

  Range add_tensor(const fs::path& path, std::int64_t data_start, const std::string& name,
                   const Json& entry) {
    const std::string dtype = entry.at("dtype");
    const auto* const type = std::ranges::find(safetensors_types, dtype, &SafetensorsType::name);
    if (type == safetensors_types.end()) {
      const bool packed = dtype == "F4" || dtype == "F6_E2M3" || dtype == "F6_E3M2";
      fail(ErrorKind::unsupported, "its dtype {:?} {}", dtype.substr(0, 40),
           packed ? "has elements of less than a byte, which cannot be stored" : "is not known");
    }
    TensorInfo tensor{.key = {"model", name}, .dtype = type->dtype, .file = path};
    for (const Json& size : entry.at("shape").get_ref<const Json::array_t&>())
      tensor.shape.push_back(integer_in(size, 0, max_tensor_bytes));
    if (const auto problem = shape_problem(tensor.shape, tensor.dtype))
      fail(ErrorKind::damaged, "{}", *problem);
    const Json& offsets = entry.at("data_offsets");
    const Range place{integer_in(offsets.at(0), 0, max_tensor_bytes),
                      integer_in(offsets.at(1), 0, max_tensor_bytes)};
    if (place.size() != tensor.bytes())
      fail(ErrorKind::damaged, "it has {} bytes, and its shape needs {}", place.size(),
           tensor.bytes());
    tensor.offset_bytes = data_start + place.begin;
    info_.tensors.push_back(std::move(tensor));
    return place;
  }

  static void check_places(std::vector<Range> places, std::int64_t data_bytes) {
    std::ranges::sort(places);
    std::int64_t end = 0;
    for (const Range place : places) {
      if (std::exchange(end, place.end) != place.begin)
        fail(ErrorKind::damaged, "its tensors overlap, or leave a gap");
    }
    if (end != data_bytes) {
      fail(ErrorKind::damaged, "it is {}: its tensors have {} bytes, and it has {}",
           end > data_bytes ? "cut short" : "too long", end, data_bytes);
    }
  }

  VersionInfo info_;
  std::map<std::string, std::unique_ptr<Blob>> files_;
};

}  // namespace

std::optional<fs::path> find_safetensors(const fs::path& path) {
  if (fs::is_regular_file(path)) {
    const bool has_header = first_bytes_of(path).find(std::string_view("\0\0\0\0{", 5), 4) == 4;
    return has_header || path.extension() == ".safetensors" ||
                   path.native().ends_with(".safetensors.index.json")
               ? std::optional(path)
               : std::nullopt;
  }
  if (!may_be_model_folder(path)) return std::nullopt;
  // In transformers' order. Saving a model in one file leaves the index of earlier shards there.
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (fs::exists(path / name)) return path / name;
  }
  for (const char* ending : {".safetensors.index.json", ".safetensors"}) {
    auto names = names_in(path);
    std::erase_if(names, [&](const std::string& name) { return !name.ends_with(ending); });
    if (names.size() > 1) {
      fail_at(path, ErrorKind::misuse,
              "it has both {:?} and {:?}, and no one index; name the file that is meant", names[0],
              names[1]);
    }
    if (names.empty()) continue;
    if (matches("*-0*-of-0*.safetensors", names[0]) && !names[0].ends_with("-00001.safetensors")) {
      fail_at(path, ErrorKind::damaged,
              "it has the shard {:?}, and lacks the others and their index", names[0]);
    }
    return path / names[0];
  }
  return std::nullopt;
}

std::shared_ptr<BlockSource> open_safetensors(const fs::path& file_or_index) {
  return std::make_shared<SafetensorsSource>(file_or_index);
}

}  // namespace shardkeep
