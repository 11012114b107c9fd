#include "settings.hpp"

#include <filesystem>
#include <map>

namespace embed {

void add_flags(CLI::App& app, Settings& settings) {
  using shardkeep::Place;
  const auto from = [](std::int64_t least) {
    return CLI::Range(least, std::int64_t{1} << 30).description("");
  };
  app.add_option("--dir", settings.dir, "The run folder")->required();
  app.add_option("--epochs", settings.epochs, "Train up to this epoch")->check(from(0));
  app.add_option("--edges", settings.edges.path,
                 "A list of head, relation and tail; a generated graph by default")
      ->check(CLI::ExistingFile);
  app.add_option("--columns", settings.edges.columns,
                 "HEAD,TAIL or HEAD,RELATION,TAIL: the list's columns, by name or by number from 1")
      ->delimiter(',')
      ->expected(2, 3)
      ->needs("--edges");
  const std::map<std::string, char> separators{
      {"tab", '\t'}, {"comma", ','}, {"semicolon", ';'}, {"bar", '|'}, {"space", ' '}, {"\t", '\t'},
      {"\\t", '\t'}, {",", ','},     {";", ';'},         {"|", '|'},   {" ", ' '}};
  app.add_option_function<std::string>(
         "--separator",
         [&settings, separators](const std::string& name) {
           if (!separators.contains(name))
             throw CLI::ValidationError("--separator",
                                        "must be tab, comma, semicolon, bar or space");
           settings.edges.separator = separators.at(name);
         },
         "What splits the list's columns: tab, comma, semicolon, bar or space")
      ->needs("--edges");
  app.add_flag("--header,!--no-header", settings.edges.has_header,
               "Whether the list's first line is a header, whatever it says");
  app.add_flag("--keep-order", settings.keep_order,
               "Number entities as they appear, and do not shuffle them");
  app.add_option("--init-from", settings.init_from,
                 "A run to take embeddings from; the graph may have grown");
  app.add_option("--export", settings.export_to,
                 "Write each entity's name and embedding to this TSV file");
  app.add_option("--pbg-edges", settings.pbg_edges,
                 "Train nothing, and add the edges to this export of the run for PyTorch-BigGraph")
      ->check(CLI::ExistingDirectory);
  app.add_option("--dim", settings.dim, "Size of an embedding, an even number")->check(from(2));
  app.add_option("--partitions", settings.partitions,
                 "It may change on resume; twice the ranks keeps all busy")
      ->check(CLI::Range(1, 4096).description(""));
  app.add_option("--negatives", settings.negatives, "False edges for each true one")
      ->check(from(1));
  app.add_option("--lr", settings.learning_rate, "Adagrad's learning rate")
      ->check(CLI::PositiveNumber.description(""));
  app.add_option("--held-out", settings.held_out, "Edges to evaluate on, up to a tenth of all")
      ->check(from(0));
  app.add_option("--seed", settings.seed, "For first values and negatives")
      ->check(CLI::NonNegativeNumber.description(""));
  app.add_option("--save-minutes", settings.every.minutes,
                 "Save this often, and not only after each epoch")
      ->check(CLI::NonNegativeNumber.description(""));
  app.add_option("--snapshot-every", settings.every.snapshot_epochs, "Epochs between snapshots")
      ->check(from(0));
  app.add_option("--keep-last", settings.keep.last, "Versions to keep")->check(from(1));
  app.add_option_function<std::string>(
         "--place",
         [&](const std::string& name) {
           settings.store.place = name == "disk" ? Place::disk : Place::memory;
         },
         "Where written partitions wait; memory by default")
      ->check(CLI::IsMember({"memory", "disk"}));
  settings.store.folder.clear();
  app.add_option("--scratch", settings.store.folder, "For disk: a shared folder; --dir by default");
  app.add_option("--servers", settings.store.servers,
                 "For memory: the ranks that hold it; all by default");
  app.add_flag("--log-transfers", settings.store.log_transfers,
               "Print each transfer's bytes, seconds and rate");
  app.callback([&] {
    if (settings.dim % 2 != 0) throw CLI::ValidationError("--dim", "must be even");
    if (std::error_code absent;
        std::filesystem::equivalent(settings.export_to, settings.edges.path, absent))
      throw CLI::ValidationError("--export", "would overwrite the list of --edges");
    if (settings.store.folder.empty()) settings.store.folder = settings.dir;
  });
}

}  // namespace embed
