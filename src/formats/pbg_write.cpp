#include "base/folder.hpp"
#include "base/log.hpp"
#include "catalog/provenance.hpp"
#include "formats/pbg.hpp"
#include "formats/pbg_embed.hpp"
#include "formats/python_json.hpp"
#include "partitions/schema.hpp"
#include "store/hdf5/image.hpp"

namespace shardkeep {
namespace {

/// BigGraph replays its stats when it resumes, and stops at a line of another form.
Json as_biggraph_stats(const Json& line) {
  const Json& metrics = line["metrics"];
  if (metrics.contains("index")) return metrics;
  Json numbers = Json::object();
  for (const auto& [name, value] : flatten(metrics)) {
    if (value.is_number()) numbers[name] = value;
  }
  return {{"index", line["step"]}, {"stats", {{"count", 1}, {"metrics", numbers}}}};
}

class PbgExporter {
 public:
  PbgExporter(const Contents& version, const fs::path& destination, const Export& options,
              const Progress& progress)
      : version_(version),
        info_(version.info()),
        origin_(info_.provenance.imported_from == "pbg" ? info_.provenance.kept : Json::object()),
        embed_(EmbedRun::of(version)),
        // BigGraph takes the number for that of the epochs which are done.
        number_(embed_ ? std::max<std::int64_t>(1, info_.epoch.value_or(1))
                       : origin_.value("version", info_.version)),
        partitions_(options.partitions),
        copier_(total_bytes(), progress),
        output_(destination, Output::Kind::folder, options.force) {}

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
      const auto offsets = offsets_of(tensor);
      write_entity(entity, tensor, offsets);
      entities[entity] = {{"num_partitions", offsets.size() - 1}};
      if (embed_) {
        embed_->add_names(entity, offsets, output_);
        config = embed_->config(entity, output_.destination(), number_);
      } else {
        entities[entity]["dimension"] = tensor.shape.at(1);
      }
    }
    if (entities.empty())
      fail(ErrorKind::mismatch, "version {} has no entity types, so it is no graph embedding",
           info_.version);
    for (const auto& [entity, facts] : entities.items()) {
      Json& own = config["entities"][entity];
      if (own.is_null()) own = facts;
      own["num_partitions"] = facts["num_partitions"];
    }
    if (embed_ && fs::exists(output_.destination() / "edges"))
      Log().warning(
          "the edges there are numbered for an earlier export; add them again with --pbg-edges");
    write_model();
    write_file(output_.add(pbg::config_file), python_json(config, 4));
    std::string lines;
    for (const Json& line : stats) {
      if (origin_.empty()) {
        lines += python_json(as_biggraph_stats(line), -1);
      } else if (line["version"] == info_.version) {
        lines += python_json(line["metrics"], -1);
      }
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
    std::vector<float> values{};  // In place of the stored bytes.
  };

  [[nodiscard]] std::int64_t total_bytes() const {
    std::int64_t total = 0;
    for (const TensorInfo& tensor : info_.tensors) {
      const bool is_left_out = info_.find({tensor.key.component, dataset::embeddings}) != nullptr &&
                               tensor.key.name != dataset::embeddings &&
                               tensor.key.name != dataset::opaque;
      if (!is_left_out) total += tensor.bytes();
    }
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

  /// The first row of each partition, and the number of rows.
  [[nodiscard]] std::vector<std::int64_t> offsets_of(const TensorInfo& table) const {
    if (partitions_ == 0) return numbers({table.key.component, dataset::offsets});
    if (!origin_.empty() || info_.find({table.key.component, dataset::opaque}) != nullptr) {
      fail(ErrorKind::unsupported,
           "{} cannot be cut anew: BigGraph's edges or optimizer state go with its partitions",
           table.key.component);
    }
    std::vector<std::int64_t> offsets;
    offsets.reserve(partitions_ + 1);
    for (int part = 0; part <= partitions_; ++part)
      offsets.push_back(even_start(table.shape.at(0), partitions_, part));
    return offsets;
  }

  /// A partition that was never written gets no file.
  void write_entity(const std::string& entity, const TensorInfo& table,
                    const std::vector<std::int64_t>& offsets) {
    const std::string& component = table.key.component;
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
      for (std::size_t i = 0; i + 1 < present.size(); i += 2)
        count += std::max<std::int64_t>(0, common_part(rows, {present[i], present[i + 1]}).size());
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
      auto [name, values] =
          embed_ ? embed_->on_tail_side(tensor) : EmbedRun::Operator{tensor.key.name, {}};
      items.push_back({{.path = std::string(pbg::model_group) + name,
                        .dtype = tensor.dtype,
                        .shape = tensor.shape,
                        .attributes = {{pbg::key_attribute, keys.value(name, usual.to_own(name))}}},
                       tensor.key,
                       {0, tensor.bytes()},
                       std::move(values)});
    }
    write(pbg::model_file(number_), items);
  }

  void write(const std::string& name, const std::vector<Item>& items) {
    Json attributes = origin_.value("attributes", Json::object()).value(name, info_.attributes);
    attributes["format_version"] = 1;
    attributes.erase(started_from_key);
    hdf5::FileSpec spec;
    for (const Item& item : items) spec.datasets.push_back(item.spec);
    const hdf5::FileImage image = hdf5::lay_out(spec, attributes);
    File file = File::open_to_write(output_.add(name));
    image.write_to(file);
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (items[i].values.empty()) {
        copier_.copy(bytes_of(version_, items[i].from), items[i].bytes, file, image.offsets[i]);
      } else {
        file.write(image.offsets[i], std::as_bytes(std::span(items[i].values)));
      }
    }
    file.sync();
  }

  const Contents& version_;
  const VersionInfo& info_;
  Json origin_;  // What an import has kept of the folder that this came from.
  std::optional<EmbedRun> embed_;
  std::int64_t number_;
  int partitions_;
  Copier copier_;
  Output output_;
};

}  // namespace

void write_pbg(const Contents& version, const std::vector<Json>& stats, const fs::path& destination,
               const Export& options, const Progress& progress) {
  PbgExporter(version, destination, options, progress).run(stats);
}

}  // namespace shardkeep
