#include "policy/save_schedule.hpp"

#include "support/checks.hpp"

namespace shardkeep {
namespace {

/// A step takes ten seconds, and a vote of the clocks counts at once.
struct ScheduleCase {
  std::string behaviour;
  Every every{};
  std::vector<std::int64_t> steps{1, 2, 3, 4, 5, 6};
  std::map<std::int64_t, vote::Votes> votes{};
  std::optional<std::int64_t> restored{};
  std::optional<double> job_end{};
  Stop stop{};
  int steps_in_epoch = 0;
  std::int64_t lost_step = 0;  ///< Its save fails.
  std::int64_t local_every = 0;
  std::optional<std::tuple<double, bool, bool>> from_local{};  ///< For `start_after_local_save`.
  /// For each step `.`, `S` for a save, `L` for a local one, `!` for a report or `X` for a stop;
  /// then any snapshot.
  std::string wanted;
};

std::string play(const ScheduleCase& given) {
  SaveSchedule::Time now;
  SaveSchedule schedule(given.every, given.stop, given.job_end, 0, now, given.local_every);
  if (given.restored) schedule.start_after(*given.restored, {}, now);
  if (given.from_local) {
    const auto [waited_seconds, save_due, local_save_due] = *given.from_local;
    schedule.start_after_local_save(waited_seconds, save_due, local_save_due);
  }
  std::string done;
  for (const auto step : given.steps) {
    now = {now.steady_seconds + 10, now.wall_seconds + 10};
    if (given.steps_in_epoch > 0) schedule.reach_epoch(step / given.steps_in_epoch);
    vote::Votes votes = schedule.read_clocks(now, Pace(), false);
    if (given.votes.contains(step)) votes |= given.votes.at(step);
    const char action =
        std::string_view(".SX!L").at(static_cast<int>(schedule.decide(step, votes)));
    done += action;
    if (action == '.' || action == '!' || action == 'L') continue;
    const std::string snapshot = schedule.start_save(now, true);
    if (!snapshot.empty()) done += "(" + snapshot + ")";
    if (step == given.lost_step) schedule.lose_save(snapshot);
    if (action == 'X') return done + std::to_string(schedule.finish_stop(0).exit_code);
  }
  return done;
}

TEST_CASE("a schedule decides as its table says") {
  const auto signal = vote::stop(StopCause::signal);
  const auto command = vote::stop(StopCause::command);
  const auto requeue = "X" + std::to_string(exit_requeue);
  const auto stopped = "X" + std::to_string(exit_stopped);
  const std::vector<ScheduleCase> table{
      {.behaviour = "no rule, no save", .wanted = "......"},
      {.behaviour = "each multiple", .every = {.steps = 2}, .wanted = ".S.S.S"},
      {.behaviour = "step 0 is no multiple",
       .every = {.steps = 2},
       .steps = {0, 1, 2},
       .wanted = "..S"},
      {.behaviour = "a multiple that is jumped over",
       .every = {.steps = 10},
       .steps = {7, 14, 18, 35},
       .wanted = ".S.S"},
      {.behaviour = "a step that comes twice",
       .every = {.steps = 2},
       .steps = {2, 2},
       .wanted = "S."},
      {.behaviour = "the restored step is saved already",
       .every = {.steps = 4},
       .steps = {4, 5, 8},
       .restored = 4,
       .wanted = "..S"},
      {.behaviour = "seconds and minutes add up",
       .every = {.seconds = 15, .minutes = 0.25},
       .wanted = "..S..S"},
      {.behaviour = "any save restarts the timer",
       .every = {.seconds = 30},
       .votes = {{2, vote::save}},
       .wanted = ".S..S."},
      {.behaviour = "a snapshot at each second epoch",
       .every = {.snapshot_epochs = 2},
       .steps_in_epoch = 1,
       .wanted = ".S(epoch_2).S(epoch_4).S(epoch_6)"},
      {.behaviour = "a lost snapshot is due again",
       .every = {.snapshot_epochs = 1},
       .steps_in_epoch = 4,
       .lost_step = 4,
       .wanted = "...S(epoch_1)S(epoch_1)."},
      {.behaviour = "an error comes first, and the save stays due",
       .every = {.steps = 4},
       .votes = {{4, vote::failure}},
       .wanted = "...!S."},
      {.behaviour = "a disagreement is reported",
       .votes = {{1, vote::disagreement}},
       .wanted = "!....."},
      {.behaviour = "a signal asks for a requeue",
       .votes = {{3, signal}},
       .wanted = ".." + requeue},
      {.behaviour = "a command wins over a signal",
       .votes = {{1, signal | command}},
       .wanted = stopped},
      {.behaviour = "a stop wins over an error",
       .votes = {{1, signal | vote::failure}},
       .wanted = requeue},
      {.behaviour = "a save at half time measures, and the margin is kept",
       .job_end = 70,
       .wanted = ".S." + requeue},
      {.behaviour = "the option's end wins over the job's",
       .job_end = 1000,
       .stop = {.end_time_seconds = 10, .margin_seconds = 0},
       .wanted = requeue},
      {.behaviour = "the clock can be turned off",
       .job_end = 70,
       .stop = {.on_clock = false},
       .wanted = "......"},
      {.behaviour = "a version takes the place of a local save",
       .every = {.steps = 4},
       .local_every = 2,
       .wanted = ".L.S.L"},
      {.behaviour = "a local save leaves the timer running",
       .every = {.seconds = 30},
       .local_every = 1,
       .wanted = "LLSLLS"},
      {.behaviour = "the timer goes on from where a local save had it",
       .every = {.seconds = 40},
       .restored = 0,
       .from_local = {{20, false, false}},
       .wanted = ".S...S"},
      {.behaviour = "a version that a resume has missed comes first",
       .restored = 0,
       .local_every = 3,
       .from_local = {{0, true, true}},
       .wanted = "S.L..L"},
      {.behaviour = "lost copies are made at once",
       .restored = 0,
       .local_every = 3,
       .from_local = {{0, false, true}},
       .wanted = "L.L..L"},
  };
  for (const ScheduleCase& row : table) {
    INFO(row.behaviour);
    CHECK(play(row) == row.wanted);
  }
}

TEST_CASE("a command that comes during the save of a stop prevents the requeue") {
  SaveSchedule schedule({}, {}, {}, 0, {});
  REQUIRE(schedule.decide(1, vote::stop(StopCause::signal)) == SaveSchedule::Action::stop);
  CHECK(schedule.finish_stop(vote::stop(StopCause::command)).exit_code == exit_stopped);
  CHECK(schedule.decide(2, 0) == SaveSchedule::Action::none);
}

TEST_CASE("a schedule refuses periods and margins that are out of range") {
  test::require_error(ErrorKind::misuse, {"every"},
                      [] { SaveSchedule({.steps = -1}, {}, {}, 0, {}); });
  test::require_error(ErrorKind::misuse, {"margin"},
                      [] { SaveSchedule({}, {.margin_seconds = -1}, {}, 0, {}); });
}

}  // namespace
}  // namespace shardkeep
