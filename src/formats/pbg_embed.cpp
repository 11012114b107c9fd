#include "formats/pbg_embed.hpp"

#include <algorithm>
#include <sstream>

#include <shardkeep/names.hpp>

#include "base/folder.hpp"
#include "base/text.hpp"

namespace shardkeep {

std::optional<EmbedRun> EmbedRun::of(const Contents& version) {
  const VersionInfo& info = version.info();
  const auto is_operator = [](const TensorInfo& tensor) {
    return tensor.key.component != "model" ||
           (tensor.dtype == DType::float32 &&
            (matches("relations/*/operator/lhs/real", tensor.key.name) ||
             matches("relations/*/operator/lhs/imag", tensor.key.name)));
  };
  const bool is_ours = info.find({"names", "entities"}) != nullptr &&
                       info.find({"names", "relations"}) != nullptr &&
                       info.config.contains("negatives") && info.config.contains("dim") &&
                       info.config.contains("lr") && std::ranges::all_of(info.tensors, is_operator);
  return is_ours ? std::optional(EmbedRun(version)) : std::nullopt;
}

std::vector<std::string> EmbedRun::names_of(const char* kind) const {
  std::string text(version_->info().find({"names", kind})->bytes(), ' ');
  version_->read({"names", kind}, 0, std::as_writable_bytes(std::span(text)));
  std::istringstream lines(std::move(text));
  std::vector<std::string> names;
  for (std::string name; std::getline(lines, name);) names.push_back(name);
  return names;
}

Json EmbedRun::config(const std::string& entity, const fs::path& folder,
                      std::int64_t epochs) const {
  const Json& own = version_->info().config;
  Json relations = Json::array();
  for (const auto& name : names_of("relations")) {
    relations.push_back(
        {{"name", name}, {"lhs", entity}, {"rhs", entity}, {"operator", "complex_diagonal"}});
  }
  return {{"relations", std::move(relations)},
          {"dimension", own["dim"]},
          {"comparator", "dot"},
          {"global_emb", false},
          {"loss_fn", "softmax"},
          {"disable_lhs_negs", true},
          {"num_batch_negs", 0},
          {"num_uniform_negs", own["negatives"]},
          {"lr", own["lr"]},
          {"num_epochs", epochs},
          {"entity_path", folder.string()},
          {"edge_paths", Json::array({(folder / "edges" / "train").string()})},
          {"checkpoint_path", folder.string()}};
}

void EmbedRun::add_names(const std::string& entity, const std::vector<std::int64_t>& offsets,
                         Output& output) const {
  const auto names = names_of("entities");
  if (std::ssize(names) != offsets.back())
    fail(ErrorKind::mismatch, "it has {} names for {} entities", names.size(), offsets.back());
  for (std::size_t part = 0; part + 1 < offsets.size(); ++part) {
    const Json some = std::vector(names.begin() + offsets[part], names.begin() + offsets[part + 1]);
    write_file(output.add(fmt::format("entity_count_{}_{}.txt", entity, part)),
               fmt::format("{}\n", some.size()));
    // BigGraph reads it in the locale's encoding, so it is ASCII.
    write_file(output.add(fmt::format("entity_names_{}_{}.json", entity, part)),
               some.dump(-1, ' ', true) + "\n");
  }
}

EmbedRun::Operator EmbedRun::on_tail_side(const TensorInfo& tensor) const {
  const Names sides(
      {{"relations/{idx}/operator/lhs/{part}", "relations/{idx}/operator/rhs/{part}"}});
  Operator result{sides.to_stored(tensor.key.name), std::vector<float>(volume(tensor.shape))};
  version_->read(tensor.key, 0, std::as_writable_bytes(std::span(result.values)));
  if (result.name.ends_with("/imag"))
    std::ranges::transform(result.values, result.values.begin(), std::negate());
  return result;
}

}  // namespace shardkeep
