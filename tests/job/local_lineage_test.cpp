// Which local saves a run may go on from.
#include "support/local.hpp"

namespace test {
namespace {

TEST_CASE_METHOD(LocalJob, "a switch abandons the local saves, even one that is undone",
                 "[local]") {
  options.every.steps = 3;
  killed_after(8);
  on_rank_0([&] { sk::Run(run).snapshot("kept"); });
  REQUIRE(found().step == 8);
  on_rank_0([&] { sk::Run(run).switch_to("1"); });
  REQUIRE(found({"out of date", "step 8: version 1 has become current"}).step == 3);
  on_rank_0([&] { sk::Run(run).switch_to("2"); });
  REQUIRE(found().step == 6);

  auto ckpt = open();
  resume(ckpt);
  advance(ckpt, 7, 8);
  ckpt.switch_to(1);
  REQUIRE(resume(ckpt).step == 3);
  advance(ckpt, 4, 4);
  REQUIRE(resume(ckpt).step == 4);
}

TEST_CASE_METHOD(LocalJob, "a fallback abandons the local saves", "[local]") {
  options.every.steps = 3;
  options.log.level = sk::LogLevel::off;
  killed_after(8);
  on_rank_0(
      [&] { flip_bit(run.version(2) / "model.h5", sk::Run(run).info().tensors[0].offset_bytes); });
  REQUIRE(found().step == 8);  // It needs nothing of the version.
  const sk::Local local = std::exchange(options.local, {});
  REQUIRE(found({"FELL BACK"}).step == 3);
  options.local = local;
  REQUIRE(found().step == 3);
}

TEST_CASE_METHOD(LocalJob, "another writer's commit abandons the local saves", "[local]") {
  options.every.steps = 3;
  killed_after(5);
  options.every.steps = 0;
  killed_after(10);
  const sk::Local local = std::exchange(options.local, {});
  options.every.steps = 4;
  REQUIRE(killed_after(4).step == 3);
  options.local = local;
  REQUIRE(found().step == 4);
  REQUIRE(logged_steps(run) == Steps{1, 2, 3, 4});
}

TEST_CASE_METHOD(LocalJob, "a job on other hosts abandons them once it trains on", "[local]") {
  killed_after(8);
  options.local.dir = host(10 + rank_in());
  REQUIRE(killed_after(0).step == 0);
  options.local.dir = host(rank_in());
  REQUIRE(found().step == 8);
  options.local.dir = host(10 + rank_in());
  killed_after(1);
  options.local.dir = host(rank_in());
  REQUIRE(found({"step 8: a later job went on without it"}).step == 0);
}

TEST_CASE_METHOD(LocalJob, "a look from too few hosts leaves their slots alone", "[local]") {
  if (size_of() < 2) SKIP("it needs two hosts");
  options.every.steps = 3;
  options.local.copies = 0;
  killed_after(8);
  if (rank_in() == 1) options.local.dir = host(11);
  REQUIRE(found({"step 8: no host has"}).step == 6);
  options.local.dir = host(rank_in());
  REQUIRE(found().step == 8);
}

TEST_CASE_METHOD(LocalJob, "a save that two resumes have crashed from is passed over", "[local]") {
  options.every.steps = 5;
  killed_after(8);
  for (int looks = 0; looks < 3; ++looks) REQUIRE(found().step == 8);
  REQUIRE(killed_after(8).step == 8);  // Before its first step,
  REQUIRE(killed_after(9).step == 8);  // and after it.
  REQUIRE(found({"step 8: it may be poisoned"}).step == 6);
  REQUIRE(killed_after(7).step == 6);
  REQUIRE(killed_after(7).step == 6);
  REQUIRE(killed_after(8).step == 5);
  REQUIRE(found().step == 8);
}

TEST_CASE_METHOD(LocalJob, "a save that only replaces lost copies hides no crashes", "[local]") {
  if (size_of() < 2) SKIP("it needs two hosts");
  options.local.every_steps = 4;
  killed_after(4);
  wipe(1);
  REQUIRE(killed_after(5).step == 4);
  REQUIRE(killed_after(6).step == 5);
  REQUIRE(found({"poisoned"}).step == 0);
}

TEST_CASE_METHOD(LocalJob, "a state that does not fit is an error, and no crash", "[local]") {
  killed_after(2);
  Sample other(MPI_COMM_WORLD);
  other.add("rows", {21, 30}, Layout::rows);
  for (int tries = 0; tries < 3; ++tries)
    require_shared_error(sk::ErrorKind::mismatch, {"rows"}, [&] { open().restore(other.state()); });
  REQUIRE(found().step == 2);
}

TEST_CASE_METHOD(LocalJob, "a save that is refused frees no slot", "[local]") {
  options.every.steps = 3;
  killed_after(4);
  options.local.every_steps = 0;
  require_shared_error(sk::ErrorKind::misuse, {"restore"}, [&] { open().save(state, 9); });
  REQUIRE(found().step == 4);
}

TEST_CASE_METHOD(LocalJob,
                 "a component that a local save's job has only carried comes from the version",
                 "[local]") {
  Value expert{"trained"};
  sk::State both = state;
  both.add("expert", expert);
  sample.fill(1);
  counter.json = 1;
  save_once(run, both);
  options.carry_components = true;
  killed_after(4);
  Value added{0};
  state.add("new", added);
  REQUIRE(found().step == 4);
  expert.json = "fresh";
  state.add("expert", expert);
  REQUIRE(found({"step 4: its job did not hold \"expert\""}).step == 1);
  REQUIRE(expert.json == "trained");
  REQUIRE(sk::commit_local(MPI_COMM_WORLD, options.local.dir, run) == 2);
  REQUIRE(sk::Run(run).info().values.at("expert").at("state") == "trained");
}

TEST_CASE_METHOD(LocalJob, "a copy of a run, and a new run of its name, meet none of its slots",
                 "[local]") {
  killed_after(4);
  const fs::path copy = run.parent_path() / "copy";
  on_rank_0([&] { fs::copy(run, copy, fs::copy_options::recursive); });
  {
    sk::Checkpointer ckpt(MPI_COMM_WORLD, copy, options);
    REQUIRE(resume(ckpt).step == 0);
    advance(ckpt, 1, 6);
  }
  REQUIRE(found().step == 4);
  on_rank_0([&] { fs::remove_all(run); });
  REQUIRE(killed_after(2).step == 0);
  REQUIRE(sk::list_local(options.local.dir, run).at(0).saves.at(0).step == 2);
  REQUIRE(sk::list_local(options.local.dir).size() == 2);
}

TEST_CASE_METHOD(LocalJob, "a damaged local.json costs the local saves, and says so", "[local]") {
  options.every.steps = 3;
  killed_after(4);
  on_rank_0([&] { flip_bit(run / "local.json", 70); });
  REQUIRE(found({"earlier local saves are ignored", "local.json"}).step == 3);
  killed_after(4);
  REQUIRE(found().step == 4);
}

}  // namespace
}  // namespace test
