#include "base/log.hpp"
#include "formats/pbg.hpp"
#include "partitions/schema.hpp"
#include "store/hdf5/image.hpp"

namespace shardkeep {
namespace {

/// With NaN and infinities as Python spells them.
std::string python_json(const Json& value, int indent) {
  std::string text = encode(value).dump(indent);
  for (const auto& [ours, theirs] :
       {std::pair{"nan", "NaN"}, {"inf", "Infinity"}, {"-inf", "-Infinity"}}) {
    const std::string tag = fmt::format(R"("$float":{}"{}")", indent < 0 ? "" : " ", ours);
    for (auto at = text.find(tag); at != std::string::npos; at = text.find(tag)) {
      const auto start = text.rfind('{', at);
      text.replace(start, text.find('}', at) + 1 - start, theirs);
    }
  }
  return text + "\n";
}

class PbgWriter {
 public:
  PbgWriter(const Contents& version, const fs::path& destination, bool force,
            const Progress& progress)
      : version_(version),
        info_(version.info()),
        origin_(info_.extra.contains("pbg") ? info_.extra["pbg"] : Json::object()),
        number_(origin_.value("version", info_.version)),
        copier_(version, total_bytes(), progress),
        output_(destination, Output::Kind::folder, force) {}

  void run(const std::vector<Json>& stats) {
    Json config = info_.config.is_object() ? info_.config : Json::object();
    Json entities;
    for (const TensorInfo& tensor : info_.tensors) {
      if (tensor.key.name != dataset::embeddings ||
          info_.find({tensor.key.component, dataset::present}) == nullptr)
        continue;
      const std::string entity = tensor.key.component.substr(tensor.key.component.find('.') + 1);
      if (entities.contains(entity))
        fail(ErrorKind::unsupported, "two stores have the entity type {:?}", entity);
      entities[entity] = {{"num_partitions", write_entity(entity, tensor)},
                          {"dimension", tensor.shape.at(1)}};
    }
    if (entities.empty())
      fail(ErrorKind::mismatch, "version {} has no entity types, so it is no graph embedding",
           info_.version);
    for (const auto& [entity, facts] : entities.items()) {
      Json& own = config["entities"][entity];
      if (own.is_null()) own = facts;
      own["num_partitions"] = facts["num_partitions"];
    }
    write_model();
    write_file(output_.add(pbg::config_file), python_json(config, 4));
    std::string lines;
    for (const Json& line : stats) {
      if (origin_.empty() || line["version"] == info_.version)
        lines += python_json(line["metrics"], -1);
    }
    write_file(output_.add(pbg::stats_file), lines);
    write_file(output_.add(pbg::version_file), fmt::format("{}\n", number_));
    output_.publish();
  }

 private:
  struct Item {
    hdf5::DatasetSpec spec;
    TensorKey from;
    Range bytes;
  };

  [[nodiscard]] std::int64_t total_bytes() const {
    std::int64_t total = 0;
    for (const TensorInfo& tensor : info_.tensors) total += tensor.bytes();
    return total;
  }

  [[nodiscard]] std::vector<std::int64_t> numbers(const TensorKey& key) const {
    const TensorInfo* stored = info_.find(key);
    std::vector<std::int64_t> values(stored == nullptr ? 0 : stored->bytes() / 8);
    if (stored != nullptr) version_.read(key, 0, std::as_writable_bytes(std::span(values)));
    return values;
  }

  static Item optimizer_item(const TensorKey& from, Range bytes) {
    return {
        {.path = pbg::optimizer_dataset, .shape = {bytes.size()}, .as_opaque = true}, from, bytes};
  }

  /// Returns the number of partitions. One that was never written gets no file.
  std::int64_t write_entity(const std::string& entity, const TensorInfo& table) {
    const std::string& component = table.key.component;
    const auto offsets = numbers({component, dataset::offsets});
    const auto opaque = numbers({component, dataset::opaque_offsets});
    const auto present = numbers({component, dataset::present});
    if (info_.find({component, dataset::state_present}) != nullptr) {
      Log().warning(
          "the row-aligned optimizer state of {} is left out: PyTorch-BigGraph has no place for it",
          entity);
    }
    for (std::int64_t part = 0; part + 1 < std::ssize(offsets); ++part) {
      const Range rows{offsets[part], offsets[part + 1]};
      std::int64_t count = 0;
      for (std::size_t i = 0; i + 1 < present.size(); i += 2) {
        count += std::max<std::int64_t>(
            0, std::min(rows.end, present[i + 1]) - std::max(rows.begin, present[i]));
      }
      if (count == 0 && !rows.empty()) continue;
      if (count < rows.size())
        fail(ErrorKind::mismatch, "partition {} of {:?} has rows that were never written", part,
             entity);
      std::vector<Item> items{{{"embeddings", table.dtype, {rows.size(), table.shape.at(1)}},
                               table.key,
                               rows.times(table.shape[1] * element_bytes(table.dtype))}};
      if (!opaque.empty() && opaque.at(part) < opaque.at(part + 1)) {
        items.push_back(
            optimizer_item({component, dataset::opaque}, {opaque[part], opaque[part + 1]}));
      }
      write(pbg::partition_file(entity, part, number_), items);
    }
    return std::ssize(offsets) - 1;
  }

  void write_model() {
    const Names usual(
        {{"{side}_operators.{idx}.{param}", "relations/{idx}/operator/{side}/{param}"},
         {"global_embs.emb_{type}", "entities/{type}/global_embedding"}});
    const Json keys = origin_.value("keys", Json::object());
    std::vector<Item> items;
    for (const TensorInfo& tensor : info_.tensors) {
      if (tensor.key == pbg::optimizer_key)
        items.push_back(optimizer_item(tensor.key, {0, tensor.bytes()}));
      if (tensor.key.component != "model" || !tensor.key.holder.empty()) continue;
      const std::string& name = tensor.key.name;
      items.push_back({{.path = std::string(pbg::model_group) + name,
                        .dtype = tensor.dtype,
                        .shape = tensor.shape,
                        .attributes = {{pbg::key_attribute, keys.value(name, usual.to_own(name))}}},
                       tensor.key,
                       {0, tensor.bytes()}});
    }
    write(pbg::model_file(number_), items);
  }

  void write(const std::string& name, const std::vector<Item>& items) {
    Json attributes = origin_.value("attributes", Json::object()).value(name, info_.attributes);
    attributes["format_version"] = 1;
    hdf5::FileSpec spec;
    for (const Item& item : items) spec.datasets.push_back(item.spec);
    const hdf5::FileImage image = hdf5::lay_out(spec, attributes);
    File file = File::open_to_write(output_.add(name));
    (void)image.write_to(file);
    for (std::size_t i = 0; i < items.size(); ++i)
      copier_.copy(items[i].from, items[i].bytes, file, image.offsets[i]);
    file.sync();
  }

  const Contents& version_;
  const VersionInfo& info_;
  Json origin_;  // What an import has kept of the folder that this came from.
  std::int64_t number_;
  Copier copier_;
  Output output_;
};

}  // namespace

void write_pbg(const Contents& version, const std::vector<Json>& stats, const fs::path& destination,
               bool force, const Progress& progress) {
  PbgWriter(version, destination, force, progress).run(stats);
}

}  // namespace shardkeep
