// scripted-job RUN WORD...: a job that does what it is told, and prints each rank's outcome as
// JSON. Words of the form option=value come first. The state at step N follows from N alone.
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <optional>

#include <shardkeep/periodic_saver.hpp>
#include <shardkeep/reader.hpp>

#include "support/sample.hpp"

namespace sk = shardkeep;
namespace fs = std::filesystem;

namespace {

sk::Options options_from(const std::map<std::string, std::string>& given) {
  const auto number = [&](const char* name, double otherwise) {
    return given.contains(name) ? std::stod(given.at(name)) : otherwise;
  };
  sk::Options options;
  options.every.snapshot_epochs = static_cast<std::int64_t>(number("snapshots", 0));
  options.keep.last = static_cast<int>(number("keep", 2));
  if (given.contains("best")) options.keep.best = {1, given.at("best")};
  options.incremental.enabled = given.contains("incremental");
  options.background.overlap = given.contains("overlap");
  options.lock_wait_seconds = number("lock_wait", 10);
  options.lease_seconds = number("lease", 30);
  options.transfer = {.budget_bytes = 1 << 16,
                      .block_bytes = 1024,
                      .timeout_seconds = number("timeout", 60),
                      .read_back_all = given.contains("read_back_all")};
  if (given.contains("aggregate")) options.transfer.hints["collective_buffering"] = "true";
  const sk::S3 s3{.attempts = static_cast<int>(number("attempts", 4)),
                  .timeout_seconds = number("patience", 30)};
  if (given.contains("save_to"))
    options.save_to = {given.at("save_to"), s3, number("mirror_wait", 30), 5 << 20};
  if (given.contains("load_from")) options.load_from = {given.at("load_from"), s3};
  if (number("rows", 0) > 1000) options.transfer = {};
  if (given.contains("stripes")) options.transfer.hints["striping_factor"] = given.at("stripes");
  if (given.contains("direct")) options.transfer.writer = sk::Writer::direct;
  if (given.contains("local"))
    options.local = {given.at("local") + std::to_string(test::rank_in()), 1};
  options.log.level = sk::LogLevel::warning;
  return options;
}

class ScriptedJob {
 public:
  ScriptedJob(std::string run, const std::map<std::string, std::string>& given)
      : run_(std::move(run)), options_(options_from(given)) {
    const std::int64_t rows = given.contains("rows") ? std::stoi(given.at("rows")) : 10;
    changing_.is_finite = frozen_.is_finite = !given.contains("any_bits");
    changing_.add("columns", {rows, 50}, test::Layout::columns)
        .add("copied", {300}, test::Layout::replicated);
    frozen_.add("frozen", {40, 100}, test::Layout::rows).fill(0);
    state_.add("model", [this](sk::Entries& entries) {
      changing_.component()(entries);
      frozen_.component()(entries);
    });
    for (int file = 0; given.contains("files") && file < std::stoi(given.at("files")); ++file)
      state_.add(fmt::format("expert{}", file), frozen_.component());
    if (!given.contains("store")) return;
    const sk::StoreOptions options{
        .place = given.at("store") == "disk" ? sk::Place::disk : sk::Place::memory, .folder = run_};
    store_.emplace(MPI_COMM_WORLD,
                   std::vector<sk::EntityType>{{"changing", 300, sk::DType::uint8, {3, 4}},
                                               {"frozen", 300, sk::DType::uint8, {5}}},
                   options);
    state_.add("tables", *store_);
  }

  sk::Json perform(const std::string& verb, const std::string& argument) {
    if (verb == "heal") return heal();
    if (verb == "await") return await(argument);
    if (verb == "absent")
      return test::rank_in() == std::stoi(argument) ? await("never") : sk::Json();
    if (verb == "follow") return follow(std::stoi(argument));
    if (verb == "finalize") return MPI_Finalize();
    if (verb == "exit") std::exit(std::stoi(argument));  // NOLINT(concurrency-mt-unsafe)
    if (verb == "fork") return exit_code_of_child();
    if (!ckpt_) ckpt_.emplace(MPI_COMM_WORLD, run_, options_);
    if (verb == "restore") return restore();
    if (verb == "save" || verb == "async") return save(std::stoi(argument), verb == "async");
    if (verb == "step") return step_to(std::stoi(argument));
    if (verb == "start") {
      changing_.fill(std::stoi(argument));
      ckpt_->save_async(state_, std::stoi(argument), {{"loss", std::stoi(argument)}});
    }
    if (verb == "wait") ckpt_->wait();
    if (verb == "drop") ckpt_.reset();
    if (verb == "serve") server_.emplace(std::move(*ckpt_), state_, mutex_, std::chrono::hours(1));
    if (verb == "snapshot") ckpt_->snapshot(argument);
    if (verb == "switch") ckpt_->switch_to(argument);
    if (verb == "close") ckpt_->close();
    if (verb == "finish") ckpt_->finish(state_);
    if (verb == "info") return ckpt_->info().value().version;
    if (verb == "mirrored") {
      const auto status = ckpt_->mirrored();
      return {status.version, status.wanted, status.behind_seconds > 0};
    }
    if (verb == "saves") {
      for (int step = 1; step <= std::stoi(argument); ++step) save(step, false);
    }
    if (verb == "train") {
      for (int step = 1; step < 6000; ++step, usleep(10'000)) {
        if (const auto stepped = ckpt_->step(state_, step); stepped.stop) return stepped.exit_code;
      }
    }
    return {};
  }

 private:
  sk::Json heal() const {
    MPI_Barrier(MPI_COMM_WORLD);
    const std::ofstream healed(run_ + ".healed");
    if (test::rank_in() == 0) fs::remove(fs::path(run_).parent_path() / "ballast");
    MPI_Barrier(MPI_COMM_WORLD);
    return {};
  }

  static sk::Json exit_code_of_child() {
    const pid_t child = fork();
    if (child == 0) std::exit(0);  // NOLINT(concurrency-mt-unsafe)
    int status = 0;
    waitpid(child, &status, 0);
    return status;
  }

  sk::Json await(const std::string& name) const {
    for (int i = 0; i < 6000 && !fs::exists(run_ + "." + name); ++i) usleep(10'000);
    return {};
  }

  static std::span<std::byte> bytes_of(const sk::Partition& partition) {
    return {partition.embeddings.bytes->address(),
            static_cast<std::size_t>(partition.embeddings.shape[0] * 300)};
  }

  void write_partition(const std::string& entity, int part, int value) {
    if (!store_ || part % test::size_of() != test::rank_in()) return;
    const auto partition = store_->allocate(entity, part);
    std::ranges::fill(bytes_of(partition), static_cast<std::byte>(value));
    store_->write_async(entity, part, partition).wait();  // A failure comes out of the save.
  }

  bool partition_holds(const std::string& entity, int part, std::int64_t value) {
    if (!store_) return true;
    const auto partition = store_->read(entity, part);
    return std::ranges::count(bytes_of(partition), static_cast<std::byte>(value)) ==
           std::ssize(bytes_of(partition));
  }

  sk::Json restore() {
    frozen_.fill(-1);
    const auto restored = ckpt_->restore(state_);
    const bool right =
        !restored || (changing_.holds(static_cast<int>(restored->step)) && frozen_.holds(0));
    if (!right) throw std::runtime_error("WRONG BYTES");
    // One rank alone cannot report a failed read, so only a job of one looks.
    if (restored && test::size_of() == 1 &&
        !(partition_holds("changing", 0, 1) && partition_holds("changing", 1, restored->step) &&
          partition_holds("frozen", 0, 1))) {
      throw std::runtime_error("WRONG PARTITIONS");
    }
    frozen_.fill(0);
    return restored ? restored->step : 0;
  }

  /// Reads beside a writer, pinning every other version, up to a step. Returns how many it has
  /// read.
  sk::Json follow(int last_step) {
    using namespace std::chrono_literals;
    sk::Reader reader(MPI_COMM_WORLD, run_);
    int whole = 0;
    for (std::int64_t step = 0; step < last_step;) {
      const sk::Version version = reader.wait_for_newer(60s).value();
      bool pinned = false;
      try {
        if (version % 2 == 0) {
          reader.pin(60s);
          pinned = true;
        }
        step = reader.restore(state_).value().step;
        if (!changing_.holds(static_cast<int>(step))) throw std::runtime_error("WRONG BYTES");
        ++whole;
      } catch (const sk::Error& error) {
        if (pinned || error.kind() != sk::ErrorKind::absent) throw;
      }
    }
    return whole;
  }

  /// Returns whether a local save was started.
  sk::Json step_to(int step) {
    changing_.fill(step);
    const bool local = ckpt_->step(state_, step, {{"loss", step}}).saving_locally;
    ckpt_->wait();
    return local;
  }

  sk::Json save(int step, bool background) {
    changing_.fill(step);
    write_partition("changing", 1, step);
    for (const char* entity : {"changing", "frozen"}) {
      if (step == 1) write_partition(entity, 0, 1);
    }
    const sk::Json metrics{{"loss", step}};
    background ? (void)ckpt_->save_async(state_, step, metrics, {.epoch = step})
               : (void)ckpt_->save(state_, step, metrics, {.epoch = step});
    const sk::Version version = ckpt_->wait().value();
    // A trace shows by this call that the save had returned.
    if (test::rank_in() == 0) std::remove(fmt::format("{}.returned-{}", run_, step).c_str());
    return version;
  }

  std::string run_;
  sk::Options options_;
  test::Sample changing_{MPI_COMM_WORLD};
  test::Sample frozen_{MPI_COMM_WORLD};
  std::optional<sk::PartitionStore> store_;
  sk::State state_;
  std::optional<sk::Checkpointer> ckpt_;
  std::mutex mutex_;
  std::optional<sk::PeriodicSaver> server_;
};

void follow(const std::vector<std::string>& words) {
  std::map<std::string, std::string> given;
  auto word = words.begin() + 1;
  for (; word != words.end() && word->find('=') != std::string::npos; ++word) {
    given[word->substr(0, word->find('='))] = word->substr(word->find('=') + 1);
  }
  ScriptedJob job(words[0], given);
  const int rank = test::rank_in();
  for (; word != words.end(); ++word) {
    sk::Json outcome{{"rank", rank}, {"did", *word}};
    try {
      const auto colon = word->find(':');
      outcome["result"] = job.perform(word->substr(0, colon),
                                      colon == std::string::npos ? "" : word->substr(colon + 1));
    } catch (const sk::Error& error) {
      outcome["error"] = error.what();
    }
    fmt::println("{}", outcome.dump());
    std::fflush(stdout);
  }
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  try {
    follow({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized == 0) MPI_Finalize();
}
