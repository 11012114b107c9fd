#include <cstring>
#include <sstream>

#include "base/json.hpp"
#include "formats/pbg.hpp"
#include "formats/python_json.hpp"
#include "partitions/joined.hpp"
#include "partitions/schema.hpp"
#include "store/hdf5/plain_file.hpp"

namespace shardkeep {
namespace {

class PbgReader {
 public:
  explicit PbgReader(fs::path folder) : folder_(std::move(folder)) {}

  Incoming run() && {
    std::istringstream words(text_of(pbg::version_file).value_or(""));
    if (std::string rest; !(words >> version_) || version_ < 1 || words >> rest) {
      fail_at(folder_ / pbg::version_file, ErrorKind::damaged, "it should hold one version number");
    }
    result_.step = version_;
    result_.provenance.imported_from = "pbg";
    result_.provenance.kept = {
        {"version", version_}, {"attributes", Json::object()}, {"keys", Json::object()}};
    read_stats();
    // A snapshot has no config.json, but every HDF5 file has the config.
    const auto config = text_of(pbg::config_file);
    if (!config) read_model();
    const fs::path config_home =
        config ? folder_ / pbg::config_file : folder_ / pbg::model_file(version_);
    at_site({.path = config_home}, [&] {
      result_.config =
          parse_python_json(config ? *config : result_.attributes.value("config/json", ""));
      if (!result_.config.contains("entities") || !result_.config["entities"].is_object())
        fail(ErrorKind::damaged, "it names no entities");
    });
    if (config) read_model();  // Text is refused before any HDF5 file is opened.
    for (const auto& [entity, facts] : result_.config["entities"].items()) {
      const Json parts = facts.is_object() ? facts.value("num_partitions", Json(1)) : Json();
      read_entity(entity, at_site({.path = config_home, .tensor = entity + "/num_partitions"},
                                  [&] { return integer_in(parts, 1, 1 << 20); }));
    }
    return std::move(result_);
  }

 private:
  /// One dataset of a file that is open only while it is read, since there may be thousands.
  struct Stored {
    fs::path file;
    hdf5::PlainDataset dataset{.shape = {0}};

    void operator()(std::int64_t offset, std::span<std::byte> out) const {
      hdf5::PlainReader(file).read(dataset, offset, out);
    }
  };

  [[nodiscard]] std::optional<std::string> text_of(const char* name) const {
    auto text = read_file(fs::weakly_canonical(folder_ / name), std::int64_t{1} << 32);
    if (text && text->starts_with("\xEF\xBB\xBF")) text->erase(0, 3);
    return text;
  }

  std::vector<Stored> open(const std::string& name, bool is_model) {
    const fs::path path = folder_ / name;
    if (!fs::exists(path)) fail_at(path, ErrorKind::damaged, "the file is missing");
    const hdf5::PlainReader file(path);
    const Json attributes = file.attributes();
    if (attributes.value("format_version", Json()) != 1)
      fail_at(path, ErrorKind::unsupported, "it does not have PyTorch-BigGraph's format_version 1");
    if (is_model) result_.attributes = attributes;
    if (attributes != result_.attributes) result_.provenance.kept["attributes"][name] = attributes;
    std::vector<Stored> all;
    for (auto& dataset : file.datasets()) all.push_back({path, std::move(dataset)});
    return all;
  }

  static bool is_optimizer(const hdf5::PlainDataset& dataset) {
    return dataset.path == pbg::optimizer_dataset && dataset.dtype == DType::uint8 &&
           dataset.shape.size() == 1;
  }
  [[noreturn]] static void refuse(const Stored& stored) {
    fail_at(stored.file, ErrorKind::unsupported,
            "the dataset {:?} is not one that PyTorch-BigGraph writes", stored.dataset.path);
  }

  void read_model() {
    for (const Stored& stored : open(pbg::model_file(version_), true)) {
      const hdf5::PlainDataset& dataset = stored.dataset;
      if (is_optimizer(dataset)) {
        result_.tensors.push_back({pbg::optimizer_key, dataset.dtype, dataset.shape, stored});
        continue;
      }
      const Json key = dataset.attributes.value(pbg::key_attribute, Json());
      if (!dataset.path.starts_with(pbg::model_group) || !key.is_string()) refuse(stored);
      const std::string name = dataset.path.substr(pbg::model_group.size());
      result_.provenance.kept["keys"][name] = key;
      result_.tensors.push_back({{"model", name}, dataset.dtype, dataset.shape, stored, key});
    }
  }

  void read_entity(const std::string& entity, std::int64_t parts) {
    std::vector<Stored> embeddings(parts);
    std::vector<Stored> opaque(parts);
    std::vector<std::int64_t> empty;
    for (std::int64_t part = 0; part < parts; ++part) {
      const std::string name = pbg::partition_file(entity, part, version_);
      for (const Stored& stored : open(name, false)) {
        const bool is_table =
            stored.dataset.path == "embeddings" && stored.dataset.shape.size() == 2;
        if (!is_table && !is_optimizer(stored.dataset)) refuse(stored);
        (is_table ? embeddings : opaque)[part] = stored;
      }
      const hdf5::PlainDataset& table = embeddings[part].dataset;
      if (table.path.empty() || table.dtype != embeddings[0].dataset.dtype ||
          table.shape[1] != embeddings[0].dataset.shape[1]) {
        fail_at(folder_ / name, ErrorKind::damaged,
                "its embeddings are missing, or unlike those of partition 0");
      }
      if (table.shape[0] == 0) empty.push_back(part);
    }
    const std::string component = std::string(pbg::entities) + entity;
    const auto rows = join({component, dataset::embeddings}, dataset::offsets, embeddings);
    numbers({component, dataset::present}, {0, rows}, {rows > 0 ? 1 : 0, 2});
    if (!empty.empty()) numbers({component, dataset::empty_present}, empty, {std::ssize(empty)});
    if (std::ranges::any_of(opaque, [](const Stored& one) { return one.dataset.shape[0] > 0; })) {
      join({component, dataset::opaque}, dataset::opaque_offsets, opaque);
    }
  }

  /// Adds the partitions' datasets as one, and their offsets. Returns its rows.
  std::int64_t join(const TensorKey& key, const char* offsets_name,
                    const std::vector<Stored>& parts) {
    Shape shape = parts[0].dataset.shape;
    const DType dtype = parts[0].dataset.dtype;
    std::vector<std::int64_t> offsets{0};
    std::vector<std::int64_t> starts{0};
    for (const Stored& part : parts) {
      offsets.push_back(offsets.back() + part.dataset.shape[0]);
      starts.push_back(starts.back() + volume(part.dataset.shape) * element_bytes(dtype));
    }
    shape[0] = offsets.back();
    numbers({key.component, offsets_name}, offsets, {std::ssize(offsets)});
    result_.tensors.push_back(
        {key, dtype, shape, joined(starts, 0, [parts](int part, std::int64_t offset, auto out) {
           parts[part](offset, out);
         })});
    return shape[0];
  }

  void numbers(const TensorKey& key, const std::vector<std::int64_t>& values, const Shape& shape) {
    result_.tensors.push_back({key, DType::int64, shape, [values](std::int64_t offset, auto out) {
                                 std::memcpy(out.data(), &values[offset / 8], out.size());
                               }});
  }

  void read_stats() {
    std::istringstream lines(text_of(pbg::stats_file).value_or(""));
    int number = 0;
    for (std::string line; std::getline(lines, line);) {
      ++number;
      if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
      try {
        if (!result_.stats.emplace_back(parse_python_json(line)).is_object())
          fail(ErrorKind::damaged, "it is not an object");
      } catch (const Error& error) {
        fail_at(folder_ / pbg::stats_file, ErrorKind::damaged, "line {}: {}", number,
                error.cause());
      }
    }
  }

  fs::path folder_;
  std::int64_t version_ = 0;
  Incoming result_;
};

}  // namespace

Incoming read_pbg(const fs::path& folder) { return PbgReader(folder).run(); }

}  // namespace shardkeep
