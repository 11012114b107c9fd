#include "settings.hpp"

#include <map>

#include "../common/s3_flags.hpp"
#include "../common/writer_flag.hpp"

namespace train {

void add_flags(CLI::App& app, Settings& settings) {
  const auto from = [](std::int64_t least) {
    return CLI::Range(least, std::int64_t{1} << 40).description("");
  };
  const std::map<std::string, Shard> shards{
      {"none", Shard::none}, {"rows", Shard::rows}, {"flat", Shard::flat}};

  using shardkeep::Scope;
  const std::map<std::string, Scope> scopes{{"model", Scope::model},
                                            {"scheduler", Scope::model_and_scheduler},
                                            {"everything", Scope::everything}};

  app.add_option("--dir", settings.dir, "The run folder")->required();
  app.add_option("--steps", settings.steps, "Train up to this step")->check(from(0));
  app.add_option("--save-every", settings.every.steps, "Steps between saves; 0 saves only the last")
      ->check(from(0));
  app.add_option("--keep-last", settings.keep.last, "Versions to keep; all by default")
      ->check(from(1));
  app.add_option_function<int>(
         "--keep-best", [&](int count) { settings.keep.best = {count, "loss"}; },
         "Also keep this many versions of the lowest loss")
      ->check(from(1));
  app.add_option("--keep-every", settings.keep.every_steps,
                 "Also keep a version for every Kth step")
      ->check(from(1));
  app.add_option("--save-minutes", settings.every.minutes, "Also save this often")
      ->check(CLI::NonNegativeNumber.description(""));
  app.add_option("--mtbf", settings.every.mtbf_seconds,
                 "Mean seconds between failures; also save as often as suits that")
      ->check(CLI::NonNegativeNumber.description(""));
  app.add_option("--end-time", settings.stop.end_time_seconds,
                 "Stop before this time, in seconds since 1970; by default Slurm's");
  app.add_option("--stop-margin", settings.stop.margin_seconds, "Seconds to leave before that time")
      ->check(CLI::NonNegativeNumber.description(""));
  app.add_option("--snapshot-every", settings.every.snapshot_epochs, "Epochs between snapshots")
      ->check(from(0));
  app.add_option("--init-from", settings.init_from.address,
                 "A run, version or snapshot to start from");
  app.add_option_function<std::string>(
         "--init-scope",
         [&settings, scopes](const std::string& name) {
           settings.init_from.scope = scopes.at(name);
         },
         "What to take from it")
      ->default_str("model")
      ->check(CLI::IsMember(scopes));
  app.add_flag("!--blocking", settings.background.in_step,
               "Stand still until each save is committed");
  app.add_flag("--overlap", settings.background.overlap,
               "Capture during the next forward and backward pass");
  app.add_flag("--incremental", settings.incremental.enabled,
               "Do not write unchanged tensors again");
  common::add_writer_flag(app, settings.transfer.writer);
  app.add_option("--lease", settings.lease_seconds,
                 "Seconds of silence after which another job may take the run")
      ->check(CLI::Range(1.0, 86400.0));
  app.add_flag("!--no-plots", settings.plots, "Draw no plots");
  app.add_option("--text", settings.text, "The file to train on; part of the manual by default")
      ->check(CLI::ExistingFile);
  app.add_option_function<std::string>(
         "--shard",
         [&settings, shards](const std::string& name) { settings.shard = shards.at(name); },
         "What each rank owns; it may change on resume")
      ->default_str("none")
      ->check(CLI::IsMember(shards));
  app.add_option("--seed", settings.seed,
                 "For the weights and the order of the data; a resume keeps its own")
      ->check(CLI::NonNegativeNumber.description(""));
  app.add_option("--batch", settings.batch, "Sequences in a step, over all ranks")->check(from(1));
  app.add_option("--lr", settings.learning_rate, "The first learning rate; a resume keeps its own")
      ->check(CLI::PositiveNumber.description(""));
  app.add_option("--log-every", settings.log_every, "Steps between printed losses")->check(from(1));
  app.add_option("--threads", settings.threads, "Compute threads of each rank")->check(from(1));

  auto* local = app.add_option_group("Local saves", "They go to each host and to a partner host");
  local->add_option("--local-dir", settings.local.dir, "A folder of each host, such as /dev/shm");
  local
      ->add_option("--local-every", settings.local.every_steps,
                   "Steps between them; 0 only restores")
      ->check(from(0));
  local->add_option("--local-copies", settings.local.copies, "Partners of each rank")
      ->check(from(0));

  auto* s3 = app.add_option_group(
      "S3", "What is not given comes from the standard AWS variables and files");
  s3->add_option("--save-to", settings.save_to.address, "Mirror the run to s3://BUCKET/PREFIX");
  s3->add_option("--mirror-wait", settings.save_to.wait_seconds,
                 "Seconds to wait for that at the end")
      ->check(CLI::NonNegativeNumber.description(""));
  s3->add_option("--load-from", settings.load_from.address,
                 "Resume from s3://BUCKET/PREFIX if it has come further");
  common::add_s3_flags(*s3, "--save-", settings.save_to.s3);
  common::add_s3_flags(*s3, "--load-", settings.load_from.s3);

  auto* size = app.add_option_group(
      "Model", "GPT-2 small is --layers 12 --width 768 --heads 12 --context 1024");
  size->add_option("--layers", settings.size.layers, "Transformer blocks")->check(from(1));
  size->add_option("--width", settings.size.width, "Size of an embedding")->check(from(1));
  size->add_option("--heads", settings.size.heads, "Attention heads")->check(from(1));
  size->add_option("--context", settings.size.context, "Bytes in a sequence")->check(from(1));

  size->add_option("--dropout", settings.size.dropout, "Its probability")
      ->check(CLI::Range(0.0, 0.99));

  app.callback([&] {
    settings.init_from.s3 = settings.load_from.s3;
    if (settings.size.width % settings.size.heads != 0) {
      throw CLI::ValidationError("--width", "must be a multiple of --heads");
    }
  });
}

}  // namespace train
