// Targets for the readers of other programs' files. What they accept must be readable to its end.
#include <fstream>
#include <sstream>

#include "formats/pbg.hpp"
#include "formats/safetensors.hpp"
#include "store/hdf5/image.hpp"
#include "targets.hpp"

namespace shardkeep {
namespace {

void put(const fs::path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

/// Parts of an input, with a form feed between each two.
template <std::size_t Count>
std::array<std::string, Count> sections_of(const std::string& text) {
  std::array<std::string, Count> sections;
  std::istringstream in(text);
  for (auto& section : sections) std::getline(in, section, '\f');
  return sections;
}

void put_hdf5(const fs::path& path, const hdf5::FileSpec& spec) {
  fs::remove(path);
  File file = File::open_to_write(path);
  (void)hdf5::lay_out(spec, {{"format_version", 1}}).write_to(file);
}

/// Three bytes choose each dataset. HDF5's own parser is not the target, so the file is well
/// formed.
hdf5::FileSpec datasets_from(std::string_view bytes) {
  constexpr std::array paths{"embeddings", pbg::optimizer_dataset, "model/w", "other"};
  hdf5::FileSpec spec;
  for (std::size_t i = 0; i < paths.size() && 3 * i + 2 < bytes.size(); ++i) {
    const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(bytes[3 * i + at]); };
    if (byte(0) % 8 == 7) continue;
    Shape shape{byte(1) % 4, byte(2) % 4, 1};
    shape.resize(byte(0) % 4);
    spec.datasets.push_back(
        {.path = paths.at(i),
         .dtype = byte(0) / 8 % 2 == 0 ? DType::float32 : DType::uint8,
         .shape = shape,
         .attributes = byte(1) < 128 ? Json{{pbg::key_attribute, "w"}} : Json::object()});
  }
  return spec;
}

}  // namespace

/// An index, a header and the data. Without an index, the file is opened itself.
void fuzz_safetensors(const std::string& text) {
  const auto [index, header, data] = sections_of<3>(text);
  const std::uint64_t length = header.size();
  // The right length goes first, or nothing would get past it.
  const std::string start(reinterpret_cast<const char*>(&length), text.size() % 16 == 0 ? 0 : 8);
  put("a.safetensors", start + header + data);
  if (!index.empty()) put("a.safetensors.index.json", index);
  const auto source = open_safetensors(
      find_safetensors(index.empty() ? "a.safetensors" : "a.safetensors.index.json").value());
  std::int64_t total = 0;
  for (int number = 0; const TensorInfo& tensor : source->info().tensors) {
    total += tensor.bytes();
    require_that(tensor.offset_bytes >= 10 && total <= std::ssize(text));
    std::vector<std::byte> bytes(tensor.bytes());
    require_success([&] { source->open(number++).read(tensor.offset_bytes, bytes); });
  }
}

/// The version, the config, the stats, and the datasets of the entity type `b`.
void fuzz_pbg(const std::string& text) {
  [[maybe_unused]] static const bool made = [] {
    put_hdf5(pbg::model_file(1),
             {{{.path = "model/w", .shape = {2}, .attributes = {{pbg::key_attribute, "w"}}}}, {}});
    for (const auto& [entity, part] : {std::pair{"a", 0}, {"b", 0}})
      put_hdf5(pbg::partition_file(entity, part, 1),
               {{{"embeddings", DType::float32, {3, 2}}}, {}});
    return true;
  }();
  const auto [version, config, stats, datasets] = sections_of<4>(text);
  put(pbg::version_file, version);
  put(pbg::config_file, config);
  put(pbg::stats_file, stats);
  if (config.find("\"b\"") != std::string::npos)
    put_hdf5(pbg::partition_file("b", 1, 1), datasets_from(datasets));
  for (const Incoming::Tensor& tensor : read_pbg(".").tensors) {
    std::vector<std::byte> bytes(volume(tensor.shape) * element_bytes(tensor.dtype));
    if (!bytes.empty()) require_success([&] { tensor.read(0, bytes); });
  }
}

}  // namespace shardkeep
