// Every verb, with its options and its examples.
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

#include "../common/s3_flags.hpp"
#include "../common/writer_flag.hpp"
#include "base/secrets.hpp"
#include "base/suggestion.hpp"
#include "output.hpp"
#include "verbs.hpp"

namespace cli {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.get_formatter()->enable_footer_formatting(false);
    app_.footer(
        "RUN is a run folder, and means its current version. RUN@42, RUN@step=900 and\n"
        "RUN@epoch_3 name a version or snapshot. A verb that only reads also takes\n"
        "s3://BUCKET/PREFIX. `shardkeep VERB --help` has examples.\n\n"
        "Exit codes: 0 fine; 1 damaged, different or failed; 2 wrong usage;\n3 no checkpoint "
        "there.");
    app_.require_subcommand(1);
    app_.set_version_flag("--version", SHARDKEEP_VERSION);
    add_looking();
    add_plot();
    add_changing();
    add_for_jobs();
    add_import();
    add_export();
    add_copying();
    for (const char* name :
         {"export", "ls", "show", "verify", "diff", "stats", "plot", "push", "pull"})
      common::add_s3_flags(*app_.get_subcommand(name)->add_option_group("S3"), "--", arguments_.s3);
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() != 0) refuse_unknown_word(app_, app_.get_name());
      std::ostringstream complaint;
      const int code = app_.exit(error, std::cout, complaint);
      std::cerr << sk::without_credentials(complaint.str());
      return code == 0 ? exit_fine : exit_usage;
    }
    if (keep_best_)
      arguments_.keep.best = {*keep_best_, metric_, goal_ == "min" ? sk::Goal::min : sk::Goal::max};
    return chosen_(arguments_);
  }

 private:
  using Examples = std::initializer_list<const char*>;

  CLI::App* add_verb(CLI::App& parent, const char* name, const char* help, Verb function,
                     Examples examples) {
    CLI::App* command = parent.add_subcommand(name, help);
    command->add_flag("--json", arguments_.json, "Print JSON");
    command->callback([this, function] { chosen_ = function; });
    command->footer(fmt::format("EXAMPLES:\n  {}", fmt::join(examples, "\n  ")));
    return command;
  }

  CLI::App* verb(const char* name, const char* help, Verb function, Examples examples,
                 const char* first = "RUN", const char* first_help = "The run or version") {
    CLI::App* command = add_verb(app_, name, help, function, examples);
    command->add_option(first, arguments_.address, first_help)->required();
    return command;
  }

  void add_looking() {
    verb("ls", "List the versions and snapshots", list, {"shardkeep ls runs/lm"});
    CLI::App* showing =
        verb("show", "Sum up one version, or list its tensors", show,
             {"shardkeep show runs/lm@step=900", "shardkeep show runs/lm --tree --depth 2",
              "shardkeep show runs/lm --filter 'model/*.bias'"});
    View& view = arguments_.view;
    showing->add_flag("--tree", view.tree, "The tensors as a tree of their names")
        ->excludes("--json");
    showing->add_option("--depth", view.depth, "The same, with only so many levels")
        ->check(CLI::Range(1, 1000).description(""))
        ->excludes("--json");
    showing->add_option("--filter", view.filter,
                        "Only tensors with this in their names; * matches anything");
    verb("verify", "Check every stored byte; under mpirun the ranks share the work", verify,
         {"shardkeep verify runs/lm --all", "mpirun -n 8 shardkeep verify runs/lm"})
        ->add_flag("--all", arguments_.all, "Check all versions and snapshots");
    verb("diff", "Compare two versions, tensor by tensor", diff,
         {"shardkeep diff runs/lm@1 runs/lm@2"})
        ->add_option("OTHER", arguments_.second, "The version to compare with")
        ->required();
    verb("stats", "Print the logged metrics", stats, {"shardkeep stats runs/lm --csv"})
        ->add_flag("--csv", arguments_.csv, "Print CSV")
        ->excludes("--json");
  }

  void add_plot() {
    CLI::App* command =
        add_verb(app_, "plot", "Draw the metrics, with versions and restarts marked", plot,
                 {"shardkeep plot runs/lm",
                  "shardkeep plot runs/lm runs/wide --metric loss --smooth 0.9 --out loss.png"});
    command->add_option("RUN", arguments_.addresses, "Up to eight runs or versions")->required();
    command
        ->add_option("--metric", arguments_.plotting.metrics,
                     "Only this one; it can be given many times")
        ->allow_extra_args(false);
    command->add_option("--smooth", arguments_.plotting.smoothing,
                        "From 0 to below 1: the weight of the past in a moving average");
    command->add_option("--out", arguments_.second,
                        "A folder for one PNG a metric, or NAME.png for one picture of all; by "
                        "default RUN/plots, and ./plots for several runs");
  }

  void add_changing() {
    verb("switch", "Make a version current, and abandon those above it", switch_to,
         {"shardkeep switch runs/lm@step=900"});
    verb("snapshot", "Keep a version under a name", snapshot,
         {"shardkeep snapshot runs/lm@2 before-decay"})
        ->add_option("NAME", arguments_.second, "A new name that is not a number")
        ->required();
    CLI::App* pruning =
        verb("prune", "Remove the versions that no rule keeps", prune,
             {"shardkeep prune runs/lm --keep-last 3 --dry-run",
              "shardkeep prune runs/lm --keep-every 10000 --keep-best 1 --metric loss"});
    pruning->add_flag("--dry-run", arguments_.dry_run, "Only say what would go");
    auto* rules = pruning->add_option_group("Rules")->require_option(1, 0);
    rules->add_option("--keep-last", arguments_.keep.last, "The last N versions");
    rules->add_option("--keep-every", arguments_.keep.every_steps,
                      "The first at or after every Kth step");
    rules->add_option("--keep-best", keep_best_, "The best K by --metric");
    rules->add_option("--keep-younger", arguments_.keep.younger_than_seconds,
                      "Those younger than this many seconds");
    pruning->add_option("--metric", metric_, "For --keep-best")->capture_default_str();
    pruning->add_option("--goal", goal_, "For --keep-best")
        ->check(CLI::IsMember({"min", "max"}))
        ->capture_default_str();
  }

  void add_for_jobs() {
    for (CLI::App* command : {verb("stop", "Ask the running job to save and stop for good", stop,
                                   {"shardkeep stop runs/lm"}),
                              verb("save-now", "Ask the running job to save and go on", save_now,
                                   {"shardkeep save-now runs/lm --wait 60"})}) {
      command
          ->add_option("--wait", arguments_.wait_seconds, "Seconds to wait for it to take notice")
          ->check(CLI::NonNegativeNumber.description(""))
          ->capture_default_str();
    }
    verb("doctor", "Under mpirun, try this MPI, HDF5 and file system", doctor,
         {"srun --nodes=2 --mpi=pmix shardkeep doctor runs"}, "DIR",
         "A folder on the file system to try");

    CLI::App& local =
        *app_.add_subcommand("local", "Look after local saves")->require_subcommand(1);
    local.footer("EXAMPLES:\n  shardkeep local ls /dev/shm");
    for (CLI::App* command :
         {add_verb(local, "ls", "List your slots on this host", local_list,
                   {"shardkeep local ls /dev/shm"}),
          add_verb(local, "free",
                   "Remove your slots on this host, unless a job or its run needs them", local_free,
                   {"shardkeep local free /dev/shm runs/lm"}),
          add_verb(
              local, "commit", "With a rank on each host, make the newest local save a version",
              local_commit,
              {"srun --ntasks-per-node=1 --mpi=pmix shardkeep local commit /dev/shm runs/lm"})}) {
      command->add_option("DIR", arguments_.address, "The jobs' local folder, such as /dev/shm")
          ->required();
      command->add_option("RUN", arguments_.second, "Only this run");
    }
    local.get_subcommand("free")->add_flag("--force", arguments_.force,
                                           "Also those with a step that their run lacks");
    CLI::App* committing = local.get_subcommand("commit");
    committing->get_option("RUN")->required()->description("The run");
    common::add_writer_flag(*committing, arguments_.writer);
  }

  void add_import() {
    CLI::App* importing = verb(
        "import", "Make a version from another program's checkpoint", import_from,
        {"shardkeep import distilgpt2/ runs/tuned", "shardkeep import last.ckpt --dry-run"}, "SRC",
        "safetensors, a torch.save file, or a folder of Hugging Face, DCP or PyTorch-BigGraph");
    importing->add_option("RUN", arguments_.second,
                          "The run to add it to, which is new or has no trained version");
    importing->add_flag("--dry-run", arguments_.dry_run,
                        "Only say what would go where; needs no RUN");
    importing
        ->add_option(
            "--map", arguments_.mapping,
            "KEY=COMPONENT, as in nets/0=model or 'gen.*=model'; also =step, =epoch, =extra, "
            "and = to leave it out")
        ->allow_extra_args(false);
    importing->add_option("--format", arguments_.format, "Refuse any other; it is detected")
        ->check(CLI::IsMember({"safetensors", "torch", "dcp", "pbg"}));
    importing->add_flag(
        "--trust", arguments_.trust,
        "Unpickle a DCP folder or any object of a torch.save file, which can run any code");
  }

  void add_export() {
    CLI::App* exporting = verb("export", "Write a version in another program's format", export_to,
                               {"shardkeep export runs/lm hub/ --max-shard-size 5GB",
                                "shardkeep export runs/lm@2 step-900 --format dcp"});
    exporting
        ->add_option("DST", arguments_.second,
                     "A file or a folder; safetensors make a folder of NAME/")
        ->required();
    exporting
        ->add_option(
            "--format", arguments_.format,
            "By default safetensors for NAME/ and .safetensors, and torch for .pt and .pth")
        ->check(CLI::IsMember({"safetensors", "torch", "dcp", "pbg"}));
    exporting->add_flag("--force", arguments_.exporting.force, "Replace what is there");
    exporting->add_option("--component", arguments_.component,
                          "Only this one; for safetensors, by default model");
    exporting
        ->add_option("--max-shard-size", arguments_.exporting.max_shard_bytes,
                     "Write safetensors shards of this size, such as 5GB")
        ->transform(CLI::AsSizeValue(true).description(""));
    exporting->add_flag("--lowest-rank", arguments_.exporting.lowest_rank,
                        "Of replicas that had drifted apart, take the lowest rank's");
    exporting->add_option("--config-from", arguments_.exporting.config_from,
                          "For safetensors, a folder with the model's config and tokenizer");
    exporting
        ->add_option(
            "--rename", arguments_.renames,
            "For safetensors, STORED=NEW, such as 'layers.*=model.layers.*'; may be repeated")
        ->allow_extra_args(false);
    exporting->add_option("--dtype", arguments_.dtype, "For safetensors, cast the weights to this")
        ->check(CLI::IsMember({"float16", "bfloat16", "float32", "float64"}));
    exporting->add_flag(
        "--unchecked", arguments_.exporting.unchecked,
        "For safetensors, keep the stored names, whether or not they fit the config");
    exporting
        ->add_option("--partitions", arguments_.exporting.partitions,
                     "For pbg, cut each entity type into this many")
        ->check(CLI::Range(1, 4096).description(""));
  }

  void add_copying() {
    constexpr const char* bucket = "s3://BUCKET/PREFIX";
    CLI::App* pushing = verb("push", "Upload a run's versions and snapshots", push,
                             {"shardkeep push runs/lm s3://bucket/lm"}, "RUN", "The run");
    pushing->add_option("BUCKET", arguments_.second, bucket)->required();
    CLI::App* pulling = verb("pull", "Download a run's current version and snapshots", pull,
                             {"shardkeep pull s3://bucket/lm runs/lm"}, "BUCKET", bucket);
    pulling->add_option("RUN", arguments_.second, "The run's folder, which may be new")->required();
    pushing->preparse_callback([this](std::size_t) { arguments_.all = true; });
    pushing->add_flag("--all,!--current", arguments_.all,
                      "Every version, which is the default, or only the current one");
    pulling->add_flag("--all", arguments_.all, "Every version");
  }

  /// Throws for a verb or an option that does not exist, which says more than what then went wrong.
  static void refuse_unknown_word(const CLI::App& command, const std::string& path) {
    std::vector<std::string> verbs;
    std::vector<const CLI::App*> groups{&command};
    for (const CLI::App* one : command.get_subcommands({})) {
      if (one->get_name().empty()) {
        groups.push_back(one);
      } else {
        verbs.push_back(one->get_name());
      }
    }
    std::vector<std::string> options;
    for (const CLI::App* group : groups) {
      for (const CLI::Option* option : group->get_options()) options.push_back(option->get_name());
    }
    for (const std::string& word : command.remaining()) {
      const bool is_option = word.starts_with("--") && word != "--";
      if (!is_option && (verbs.empty() || word.starts_with('-'))) continue;
      const std::string name = word.substr(0, word.find('='));
      const std::string hint = sk::suggestion(name, is_option ? options : verbs);
      throw sk::Error(sk::ErrorKind::misuse,
                      fmt::format("there is no {} {:?}{}", is_option ? "option" : "verb", name,
                                  hint.empty() ? "; see " + path + " --help" : hint));
    }
    for (const CLI::App* chosen : command.get_subcommands())
      refuse_unknown_word(*chosen, path + " " + chosen->get_name());
  }

  CLI::App app_{"Inspects and administers shardkeep runs.", "shardkeep"};
  Arguments arguments_;
  Verb chosen_ = nullptr;
  std::optional<int> keep_best_;
  std::string metric_ = "loss";
  std::string goal_ = "min";
};

}  // namespace

int run_command_line(int argc, char** argv) { return CommandLine().run(argc, argv); }

}  // namespace cli
