// Trains graph embeddings that need not fit in memory, and resumes on any number of ranks.
#include <fmt/os.h>
#include <fmt/ranges.h>

#include <sstream>

#include <shardkeep/shardkeep.hpp>

#include "../common/mpi_program.hpp"
#include "../common/same_model.hpp"
#include "pbg_edges.hpp"
#include "trainer.hpp"

namespace embed {
namespace {

/// How far the training has come.
struct Position {
  std::int64_t epochs = 0;
  std::int64_t round = 0;
  std::int64_t rounds = 0;
  double loss = 0;

  [[nodiscard]] sk::Json state_dict() const {
    return {{"epochs", epochs}, {"round", round}, {"rounds", rounds}, {"loss", loss}};
  }
  void load_state_dict(const sk::Json& stored) {
    epochs = stored.at("epochs");
    if (stored.at("rounds") != rounds) return;  // With other partitions the epoch starts over.
    round = stored.at("round");
    loss = stored.at("loss");
  }
};

sk::Component names_component(Vocabulary& names) {
  return [&names](sk::Entries& entries) {
    for (auto [key, text] :
         {std::pair{"entities", &names.entities}, {"relations", &names.relations}}) {
      if (const auto* stored = entries.stored_tensor(key)) text->resize(stored->bytes());
      entries.tensor(key, sk::host_tensor(text->data(), sk::DType::uint8, {std::ssize(*text)}));
    }
  };
}

/// What a version keeps of the edges, by which a resume knows them.
sk::Json extra_of(const Graph& graph) { return {{"edges", fmt::format("{:016x}", graph.digest)}}; }

Graph open_graph(const Settings& settings, bool resuming) {
  Vocabulary known;
  sk::Restored stored;
  if (const auto& address = resuming ? settings.dir : settings.init_from; !address.empty()) {
    sk::State state;
    state.add("names", names_component(known));
    stored = sk::Reader(MPI_COMM_WORLD, address).restore(state).value_or(sk::Restored());
  }
  common::require_same(stored.config, {{"dim", settings.dim}});
  // With another count, it would evaluate on edges that it has trained on.
  if (resuming) common::require_same(stored.config, {{"held_out", settings.held_out}});
  Graph graph = load_graph(settings, known);
  if (resuming &&
      (graph.names.entities != known.entities || graph.names.relations != known.relations ||
       (stored.extra.contains("edges") && stored.extra != extra_of(graph)))) {
    throw sk::Error(sk::ErrorKind::mismatch,
                    "the run was trained on another graph; give the same --edges and --columns, or "
                    "start another run with --init-from");
  }
  return graph;
}

void export_embeddings(const std::string& path, const Graph& graph, Entities& entities) {
  auto file = fmt::output_file(path + ".partial");
  std::istringstream names(graph.names.entities);
  entities.for_each(0, 1, [&](const Rows& rows) {
    std::string name;
    for (auto row = rows.first;
         row < rows.first + std::ssize(rows.squares) && std::getline(names, name); ++row) {
      file.print("{}\t{}\n", name, fmt::join(rows[row], "\t"));
    }
  });
  file.close();
  std::filesystem::rename(path + ".partial", path);
}

void describe(const Graph& graph) {
  if (!graph.columns.empty()) fmt::println("{}", graph.columns);
  fmt::println("{} entities, {} relations, {} edges and {} held out", graph.entities,
               graph.relations, graph.edges.size(), graph.held_out.size());
}

int export_edges(Settings settings, int rank) {
  const auto info = sk::Reader(MPI_COMM_WORLD, settings.dir).info();
  if (!info)
    throw sk::Error(sk::ErrorKind::absent, "there is no checkpoint here", {.path = settings.dir});
  settings.dim = info->config.value("dim", settings.dim);
  settings.held_out = info->config.value("held_out", settings.held_out);
  const Graph graph = open_graph(settings, true);
  if (rank == 0) {
    describe(graph);
    add_pbg_edges(settings.pbg_edges, graph);
  }
  return 0;
}

int train(const Settings& settings, int rank) {
  sk::Checkpointer ckpt(MPI_COMM_WORLD, settings.dir,
                        {.every = settings.every,
                         .keep = settings.keep,
                         .stop = {.on_signal = true},
                         .config = {{"dim", settings.dim},
                                    {"negatives", settings.negatives},
                                    {"lr", settings.learning_rate},
                                    {"held_out", settings.held_out}}});
  Graph graph = open_graph(settings, ckpt.has_checkpoint());
  if (rank == 0) describe(graph);
  Entities entities(settings, graph.entities);
  Trainer trainer(settings, graph, entities);
  Position at{.rounds = trainer.rounds()};

  sk::State state;
  state.add("entities", entities.store());
  state.add(
      "model", trainer.operators(), {},
      sk::Names({{"{side}_operators.{idx}.{param}", "relations/{idx}/operator/{side}/{param}"}}));
  state.add("optimizer", trainer.optimizer());
  state.add("names", names_component(graph.names));
  state.add("position", at);

  const auto resumed = ckpt.restore(
      state, {.init_from = {.address = settings.init_from, .load = {.strict = false}}});
  for (auto step = resumed ? resumed->step + 1 : 1; at.epochs < settings.epochs; ++step) {
    at.loss += trainer.train(at.epochs, at.round) / static_cast<double>(graph.edges.size());
    sk::Json metrics;
    if (++at.round == at.rounds) {
      metrics["loss"] = at.loss;
      std::string report = fmt::format("epoch {} loss {:.4f}", at.epochs + 1, at.loss);
      if (!graph.held_out.empty()) {
        const auto [mrr, hits] = trainer.evaluate();
        metrics.update({{"mrr", mrr}, {"hits_at_10", hits}});
        report += fmt::format(" MRR {:.4f} Hits@10 {:.4f}", mrr, hits);
      }
      if (rank == 0) fmt::println("{}", report);
      at = {.epochs = at.epochs + 1, .rounds = at.rounds};
    }
    const sk::Notes notes{.epoch = at.epochs, .extra = extra_of(graph)};
    const auto stepped = ckpt.step(state, step, metrics, notes);
    if (stepped.stop && at.epochs < settings.epochs) return stepped.exit_code;
    if (at.round == 0 && !stepped.saving) ckpt.save(state, step, metrics, notes);
  }
  ckpt.finish(state);
  if (rank == 0 && !settings.export_to.empty())
    export_embeddings(settings.export_to, graph, entities);
  MPI_Barrier(MPI_COMM_WORLD);
  return 0;
}

}  // namespace
}  // namespace embed

int main(int argc, char** argv) {
  embed::Settings settings;
  return common::run_mpi_program(
      argc, argv, "shardkeep-embed",
      "Trains graph embeddings under mpirun, and resumes when --dir has a version.",
      [&](CLI::App& app) { embed::add_flags(app, settings); },
      [&](int rank, int) {
        return settings.pbg_edges.empty() ? embed::train(settings, rank)
                                          : embed::export_edges(settings, rank);
      });
}
