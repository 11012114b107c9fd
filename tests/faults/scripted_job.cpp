// scripted-job RUN WORD...: a job that does what it is told, and prints each rank's outcome as
// JSON. Words of the form option=value come first. The state at step N follows from N alone.
#include <fmt/format.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <optional>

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
  options.incremental.enabled = given.contains("incremental");
  options.lock_wait_seconds = number("lock_wait", 10);
  options.transfer = {.budget_bytes = 1 << 16,
                      .block_bytes = 1024,
                      .timeout_seconds = number("timeout", 60),
                      .read_back_all = given.contains("read_back_all")};
  if (given.contains("aggregate")) options.transfer.hints["collective_buffering"] = "true";
  options.log.level = sk::LogLevel::warning;
  return options;
}

class ScriptedJob {
 public:
  ScriptedJob(std::string run, const std::map<std::string, std::string>& given)
      : run_(std::move(run)), options_(options_from(given)) {
    const std::int64_t rows = given.contains("rows") ? std::stoi(given.at("rows")) : 10;
    changing_.add("columns", {rows, 50}, test::Layout::columns)
        .add("copied", {300}, test::Layout::replicated);
    frozen_.add("frozen", {40, 100}, test::Layout::rows).fill(0);
    state_.add("model", [this](sk::Entries& entries) {
      changing_.component()(entries);
      frozen_.component()(entries);
    });
  }

  sk::Json perform(const std::string& verb, const std::string& argument) {
    if (verb == "heal") return heal();
    if (verb == "await") return await(argument);
    if (verb == "absent")
      return test::rank_in() == std::stoi(argument) ? await("never") : sk::Json();
    if (!ckpt_) ckpt_.emplace(MPI_COMM_WORLD, run_, options_);
    if (verb == "restore") return restore();
    if (verb == "save" || verb == "async") return save(std::stoi(argument), verb == "async");
    if (verb == "snapshot") ckpt_->snapshot(argument);
    if (verb == "switch") ckpt_->switch_to(argument);
    if (verb == "train") {
      for (int step = 1; step < 6000; ++step, usleep(10'000)) ckpt_->step(state_, step);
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

  sk::Json await(const std::string& name) const {
    for (int i = 0; i < 6000 && !fs::exists(run_ + "." + name); ++i) usleep(10'000);
    return {};
  }

  sk::Json restore() {
    frozen_.fill(-1);
    const auto restored = ckpt_->restore(state_);
    const bool right =
        !restored || (changing_.holds(static_cast<int>(restored->step)) && frozen_.holds(0));
    if (!right) throw std::runtime_error("WRONG BYTES");
    frozen_.fill(0);
    return restored ? restored->step : 0;
  }

  sk::Json save(int step, bool background) {
    changing_.fill(step);
    const sk::Json metrics{{"loss", step}};
    background ? ckpt_->save_async(state_, step, metrics, {.epoch = step})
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
  sk::State state_;
  std::optional<sk::Checkpointer> ckpt_;
};

void follow(const std::vector<std::string>& words) {
  std::map<std::string, std::string> given;
  auto word = words.begin() + 1;
  for (; word != words.end() && word->find('=') != std::string::npos; ++word) {
    given[word->substr(0, word->find('='))] = word->substr(word->find('=') + 1);
  }
  ScriptedJob job(words[0], given);
  for (; word != words.end(); ++word) {
    sk::Json outcome{{"rank", test::rank_in()}, {"did", *word}};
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
  MPI_Finalize();
}
