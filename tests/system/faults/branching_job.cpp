// branching-job RUN TOKEN LAYOUT MODE COPIES EVERY LAST_STEP DIR...: resumes, and trains with local
// saves. Rank r has the r-th DIR. The state follows from a mark, and each mark from the one before
// and the job's token, so two jobs that go on from one step never have the same state.
#include <fmt/format.h>
#include <unistd.h>

#include "support/sample.hpp"

namespace sk = shardkeep;

namespace {

struct Mark {
  int value = 0;

  [[nodiscard]] sk::Json state_dict() const { return value; }
  void load_state_dict(const sk::Json& stored) { value = stored; }
};

void say(const std::string& line) {
  if (test::rank_in() == 0) fmt::println(stderr, "{}", line);
}

void train(const std::vector<std::string>& words) {
  const int token = std::stoi(words.at(1));
  sk::Options options = test::small_options();
  options.every.steps = std::stoi(words.at(5));
  options.keep.last = 3;
  options.log.level = sk::LogLevel::debug;
  options.background = {.in_step = words.at(3) != "blocking", .overlap = words[3] == "overlap"};
  options.local = {words.at(7 + test::rank_in()), 2, std::stoi(words[4])};

  test::Sample sample(MPI_COMM_WORLD);
  sample.is_finite = true;
  sample.add_assorted(test::all_layouts.at(std::stoi(words[2]))).fill(0);
  Mark mark;
  Mark own;
  sk::State state = sample.state();
  state.add("mark", mark);
  state.add("own", own, {{"*", sk::per_rank({.on_resize = sk::OnResize::keep})}});

  sk::Checkpointer ckpt(MPI_COMM_WORLD, words[0], options);
  const sk::Restored restored = ckpt.restore(state).value_or(sk::Restored());
  if (!sample.holds(mark.value) ||
      (test::rank_in() < restored.saved_ranks && own.value != mark.value))
    throw std::runtime_error("WRONG BYTES");
  MPI_Barrier(MPI_COMM_WORLD);
  say(fmt::format("start {} {}", restored.step, mark.value));

  for (auto step = restored.step + 1; step <= std::stoll(words[6]); ++step) {
    usleep(2000);
    ckpt.fence();
    own.value = mark.value = static_cast<int>((mark.value * 31LL + token) % 1'000'003);
    sample.fill(mark.value);
    say(fmt::format("reach {} {}", step, mark.value));
    ckpt.step(state, step, {{"mark", mark.value}});
    say(fmt::format("leave {}", step));
  }
  ckpt.fence();
  ckpt.finish(state);
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  try {
    train({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "FAILED: %s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
