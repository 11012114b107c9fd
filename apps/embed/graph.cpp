#include "graph.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <sstream>
#include <unordered_map>

#include "edge_list.hpp"

namespace embed {
namespace {

/// 2,000 entities in 100 groups. Relation r leads from each group to the rth after it.
void plant_graph(const EdgeSink& sink) {
  constexpr std::uint64_t groups = 100;
  constexpr std::uint64_t members = 20;
  for (std::uint64_t edge = 0; edge < 30'000; ++edge) {
    const auto group = edge % groups;
    const auto relation = mix(edge, 0) % 4;
    sink(fmt::format("g{}_{}", group, edge / groups % members), fmt::format("plus_{}", relation),
         fmt::format("g{}_{}", (group + relation) % groups, mix(edge, 1) % members));
  }
}

class Numbering {
 public:
  explicit Numbering(const std::string& known) {
    std::istringstream lines(known);
    for (std::string name; std::getline(lines, name);) number_of(name);
    known_ = size();
  }

  std::int64_t number_of(std::string_view name) {
    const auto [entry, is_new] = numbers_.try_emplace(std::string(name), size());
    if (is_new) names_.push_back(&entry->first);
    return entry->second;
  }

  /// Shuffles the new names, and returns each old number's new one.
  std::vector<std::int64_t> shuffle() {
    for (auto i = size() - 1; i > known_; --i)
      std::swap(names_[i], names_[known_ + mix(i, 2) % (i - known_ + 1)]);
    std::vector<std::int64_t> moved(size());
    for (std::int64_t i = 0; i < size(); ++i) moved[std::exchange(numbers_[*names_[i]], i)] = i;
    return moved;
  }

  [[nodiscard]] std::int64_t size() const { return std::ssize(names_); }
  [[nodiscard]] std::string text() const {
    std::string lines;
    for (const std::string* name : names_) lines.append(*name) += '\n';
    return lines;
  }

 private:
  std::unordered_map<std::string, std::int64_t> numbers_;
  std::vector<const std::string*> names_;
  std::int64_t known_ = 0;
};

}  // namespace

Graph load_graph(const Settings& settings, const Vocabulary& known) {
  Graph graph;
  Numbering entities(known.entities);
  Numbering relations(known.relations);
  const EdgeSink sink = [&](auto head, auto relation, auto tail) {
    graph.edges.push_back(
        {entities.number_of(head), relations.number_of(relation), entities.number_of(tail)});
  };
  if (settings.edges.path.empty()) {
    plant_graph(sink);
  } else {
    graph.columns = read_edge_list(settings.edges, sink);
  }
  if (!settings.keep_order) {
    const auto moved = entities.shuffle();
    for (Edge& edge : graph.edges) edge = {moved[edge.head], edge.relation, moved[edge.tail]};
  }
  graph.names = {entities.text(), relations.text()};
  graph.entities = entities.size();
  graph.relations = relations.size();

  // This shuffle brings an edge's repeats together, so none of a held-out edge is trained on.
  const auto key = [](const Edge& edge) { return mix(mix(edge.head, edge.relation), edge.tail); };
  std::ranges::sort(graph.edges, {}, key);
  for (const Edge& edge : graph.edges) graph.digest += key(edge);
  const auto wanted = std::min(settings.held_out, std::ssize(graph.edges) / 10);
  while (std::ssize(graph.held_out) < wanted && !graph.edges.empty()) {
    graph.held_out.push_back(graph.edges.back());
    while (!graph.edges.empty() && key(graph.edges.back()) == key(graph.held_out.back()))
      graph.edges.pop_back();
  }
  return graph;
}

}  // namespace embed
