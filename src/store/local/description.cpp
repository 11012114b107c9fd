#include "store/local/description.hpp"

#include <bit>

#include "base/hash.hpp"
#include "catalog/document.hpp"
#include "catalog/provenance.hpp"
#include "layout/plan.hpp"

namespace shardkeep {
namespace {

constexpr auto lowest = std::numeric_limits<std::int64_t>::min();
constexpr auto highest = std::numeric_limits<std::int64_t>::max();

void require_sound(bool holds, std::string_view what) {
  if (!holds) fail(ErrorKind::damaged, "the description of the local save has wrong {}", what);
}

TensorInfo tensor_in(const Json& stored) {
  const auto dtype = dtype_named(stored.at(3).get<std::string>());
  TensorInfo tensor{.key = {stored.at(0), stored.at(1), stored.at(2)},
                    .dtype = dtype.value_or(DType::uint8),
                    .is_json = stored.at(5)};
  if (stored.size() > 9) {
    tensor.ranks = ranks_in(stored[8]);
    tensor.holding = stored[9];
  }
  for (const Json& size : stored.at(4)) tensor.shape.push_back(integer_in(size, 0, highest));
  require_sound(dtype && !shape_problem(tensor.shape, tensor.dtype), "dtypes or shapes");
  return tensor;
}

}  // namespace

void Description::list_tensors(std::span<const TensorLayout> layouts,
                               std::span<const int> given_twins) {
  twins.assign(given_twins.begin(), given_twins.end());
  for (const TensorLayout& layout : layouts) {
    const TensorFacts& facts = layout.facts;
    manifest.tensors.push_back({.key = facts.key,
                                .dtype = facts.dtype,
                                .shape = facts.shape,
                                .is_json = facts.is_json,
                                .ranks = facts.ranks,
                                .holding = facts.holding});
    own_names.push_back(facts.own_name);
  }
  number_blocks();
}

void Description::number_blocks() {
  auto& tensors = manifest.tensors;
  std::int64_t end = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (twins[i] >= 0) continue;
    tensors[i].offset_bytes = end;
    end += round_up(tensors[i].bytes(), manifest.block_bytes);
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (twins[i] >= 0) tensors[i].offset_bytes = tensors[twins[i]].offset_bytes;
  }
}

std::int64_t Description::blocks() const {
  std::int64_t end = 0;
  for (const TensorInfo& tensor : manifest.tensors)
    end = std::max(end, tensor.offset_bytes + tensor.bytes());
  return block_count(end, manifest.block_bytes);
}

std::span<const std::uint64_t> Description::checksums_of(int tensor) const {
  return std::span(checksums).subspan(
      first_block(tensor), block_count(manifest.tensors[tensor].bytes(), manifest.block_bytes));
}

// One line of JSON, the checksums, and then the stats.
std::string Description::bytes() const {
  Json tensors = Json::array();
  for (std::size_t i = 0; const TensorInfo& tensor : manifest.tensors) {
    tensors.push_back({tensor.key.component, tensor.key.name, tensor.key.holder,
                       dtype_name(tensor.dtype), tensor.shape, tensor.is_json, own_names[i],
                       twins[i], tensor.ranks, tensor.holding});
    ++i;
  }
  Json values = Json::array();
  for (const auto& [component, named] : manifest.values) {
    for (const auto& [name, value] : named) values.push_back({component, name, encode(value)});
  }
  const Json head{{"epoch", manifest.epoch ? Json(*manifest.epoch) : Json()},
                  {"job_id", manifest.job_id},
                  {"restart_count", manifest.restart_count},
                  {"block_bytes", manifest.block_bytes},
                  {"config", encode(manifest.config)},
                  {"metrics", encode(manifest.metrics)},
                  {"extra", encode(manifest.extra)},
                  {"attributes", encode(manifest.attributes)},
                  {"provenance", encode(provenance_json(manifest.provenance))},
                  {"values", std::move(values)},
                  {"tensors", std::move(tensors)},
                  {"components", components},
                  {"carries_components", carries_components},
                  {"version_due", due.now},
                  {"snapshot", due.snapshot},
                  {"waited_seconds", due.waited_seconds},
                  {"pending_stats_bytes", pending_stats_bytes}};
  std::string all = head.dump() + '\n';
  all.append(reinterpret_cast<const char*>(checksums.data()), 8 * checksums.size());
  return all + stats;
}

Description Description::parse(std::string_view bytes) try {
  const Json head = parse_json(bytes.substr(0, bytes.find('\n')));
  Description result{
      .manifest = {},
      .components = head.at("components"),
      .carries_components = head.at("carries_components"),
      .due = {head.at("version_due"), head.at("snapshot"), head.at("waited_seconds")}};
  Manifest& manifest = result.manifest;
  if (!head.at("epoch").is_null()) manifest.epoch = integer_in(head["epoch"], lowest, highest);
  manifest.job_id = head.at("job_id");
  manifest.restart_count = static_cast<int>(integer_in(head.at("restart_count"), 0, 1 << 30));
  manifest.block_bytes = integer_in(head.at("block_bytes"), min_block_bytes, max_block_bytes);
  require_sound(std::has_single_bit(static_cast<std::uint64_t>(manifest.block_bytes)), "blocks");
  manifest.config = decode(head.at("config"));
  manifest.metrics = head.at("metrics").is_null() ? Json::object() : decode(head["metrics"]);
  manifest.extra = decode(head.at("extra"));
  manifest.attributes = decode(head.at("attributes"));
  for (const Json& value : head.at("values"))
    manifest.values[value.at(0)][value.at(1)] = decode(value.at(2));
  manifest.provenance = stored_provenance(head, manifest);
  auto& tensors = manifest.tensors;
  const auto last = std::ssize(head.at("tensors")) - 1;
  for (const Json& tensor : head["tensors"]) {
    tensors.push_back(tensor_in(tensor));
    result.own_names.push_back(tensor.at(6));
    result.twins.push_back(static_cast<int>(integer_in(tensor.at(7), -1, last)));
  }

  bytes.remove_prefix(bytes.find('\n') + 1);
  std::int64_t blocks = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const int twin = result.twins[i];
    require_sound(i == 0 || tensors[i - 1].key < tensors[i].key, "names");
    require_sound(
        twin < 0 || (result.twins[twin] < 0 && tensors[twin].bytes() == tensors[i].bytes()),
        "ties");
    if (twin < 0) blocks += block_count(tensors[i].bytes(), manifest.block_bytes);
    require_sound(8 * blocks <= std::ssize(bytes), "checksums");
  }
  result.number_blocks();
  result.checksums.resize(blocks);
  if (blocks > 0)
    bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(result.checksums.data()), 8 * blocks));
  result.stats = bytes;
  result.pending_stats_bytes = integer_in(head.at("pending_stats_bytes"), 0, std::ssize(bytes));
  for (int tensor = 0; tensor < std::ssize(manifest.tensors); ++tensor)
    manifest.tensors[tensor].digest = digest_of(result.checksums_of(tensor));
  return result;
} catch (const Json::exception& error) {
  fail(ErrorKind::damaged, "a field is missing or wrong: {}", error.what());
}

}  // namespace shardkeep
