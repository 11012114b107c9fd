#include "base/folder.hpp"
#include "base/wire.hpp"
#include "catalog/document.hpp"
#include "catalog/provenance.hpp"
#include "catalog/run_writer.hpp"
#include "store/local/description.hpp"
#include "support/checks.hpp"

namespace shardkeep {
namespace {

using namespace test;

RunWriter open_run(const fs::path& run) { return {run, {.wait_seconds = 0}, Log({LogLevel::off})}; }

/// Commits a version that has no tensors.
Version commit(RunWriter& writer, std::int64_t step) {
  Manifest manifest;
  manifest.step = step;
  manifest.ranks = 1;
  manifest.block_bytes = 64;
  manifest.config = {{"step", step}};
  writer.claim(manifest);
  writer.commit(manifest);
  return manifest.version;
}

/// A run with the versions 1 to 3, at the steps 10 to 30.
struct ThreeVersions {
  ThreeVersions() {
    auto writer = open_run(run);
    for (const int step : {10, 20, 30}) commit(writer, step);
  }

  TempFolder folder;
  fs::path run = folder.path() / "run";
  RunPaths paths{run};
};

TEST_CASE_METHOD(ThreeVersions, "a switch abandons the versions above it, and can be undone") {
  auto writer = open_run(run);
  writer.switch_to("1");
  CHECK(text_of(paths.latest()) == "1\n");
  CHECK(Json::parse(text_of(paths.config())) == Json{{"step", 10}});
  CHECK(commit(writer, 15) == 4);
  CHECK(Run(run).info().parent == 1);
  CHECK_FALSE(writer.history().is_live(2));

  writer.switch_to("3");
  CHECK(writer.history().is_live(2));
  CHECK(commit(writer, 40) == 5);
  CHECK_FALSE(writer.history().is_live(4));
  CHECK(writer.pruner().prune({.last = 3}) == Versions{1, 4});
}

TEST_CASE_METHOD(ThreeVersions, "the next writer clears debris and never reuses its numbers") {
  fs::create_directory(paths.version(7, Stage::partial));
  put(paths.version(7, Stage::partial) / "model.h5", "half");
  fs::rename(paths.version(1), paths.version(1, Stage::trash));
  put(paths.versions() / "notes.txt", "mine");
  auto writer = open_run(run);
  CHECK(names_in(paths.versions()) ==
        std::vector<std::string>{"notes.txt", "v00000002", "v00000003"});
  CHECK(commit(writer, 40) == 8);
}

TEST_CASE_METHOD(ThreeVersions, "a version that the history never named is not restored") {
  const std::string history = text_of(paths.history());
  {
    auto writer = open_run(run);
    commit(writer, 40);
  }
  put(paths.history(), history);
  SECTION("as after a crash before the commit") {
    put(paths.latest(), "3\n");
    CHECK(Run(run).info().version == 3);
    auto writer = open_run(run);
    CHECK(commit(writer, 40) == 5);
    CHECK_FALSE(writer.history().is_live(4));
  }
  SECTION("unless `latest` proves that the history is stale") {
    CHECK(open_run(run).history().current == 4);
  }
}

TEST_CASE_METHOD(ThreeVersions, "a lost history is rebuilt from latest and the manifests") {
  open_run(run).switch_to("2");
  History before = Catalog(run).history();
  REQUIRE(before.writers.size() == 2);  // The one that saved, and the one that switched.
  before.writers.clear();               // Only the history has them.
  fs::remove(paths.history());
  SECTION("latest as an editor may leave it") {
    put(paths.latest(), "\xEF\xBB\xBF 2 \r\n");
    History after = open_run(run).history();
    after.sequence = before.sequence;
    CHECK(after == before);
    CHECK(text_of(paths.latest()) == "2\n");
  }
  SECTION("without latest, the newest version is current") {
    fs::remove(paths.latest());
    CHECK(open_run(run).history().current == 3);
  }
  SECTION("without any version, it is still no fresh start") {
    fs::remove_all(paths.versions());
    require_error(ErrorKind::damaged, {"missing"}, [&] { (void)locate(paths); });
  }
}

TEST_CASE_METHOD(ThreeVersions, "pruning leaves the files that others made") {
  put(paths.version(1) / "eval.h5", "mine");
  auto last = open_run(run);
  CHECK(last.pruner().prune({.last = 1}).empty());  // The one to be left has not been verified.
  last.pruner().note_whole(last.pruner().unverified_survivor({.last = 1}).value().manifest);
  CHECK(last.pruner().prune({.last = 1}) == Versions{1, 2});
  CHECK(versions_in(run) == Versions{3});
  CHECK(text_of(paths.version(1, Stage::leftovers) / "eval.h5") == "mine");
}

TEST_CASE_METHOD(ThreeVersions, "selectors name versions by number and by step") {
  CHECK(Run(run).info("2").step == 20);
  CHECK(Run(run).info("step=10").version == 1);
  CHECK(Run(paths.version(2)).info().step == 20);
  for (const char* selector : {"4", "0", "-1", "step=11", "epoch_1", ".."}) {
    require_error(ErrorKind::absent, {"there is no"}, [&] { (void)Run(run).info(selector); });
  }
  require_error(ErrorKind::misuse, {"step=900"}, [&] { (void)Run(run).info("step=x"); });

  fs::create_directory(run / "a@b");
  CHECK(Address::parse(run / "a@b").selector.empty());
  CHECK(Address::parse(run / "a@b@7").run == run / "a@b");
}

TEST_CASE_METHOD(ThreeVersions, "a version in another's folder is damaged") {
  fs::remove_all(paths.version(3));
  fs::rename(paths.version(2), paths.version(3));
  require_error(ErrorKind::damaged, {"another version"}, [&] { (void)Run(run).info(); });
}

TEST_CASE_METHOD(ThreeVersions,
                 "unknown fields are ignored and a newer format is refused by name") {
  Json manifest = Json::parse(text_of(paths.version(3) / manifest_name));
  manifest.erase("checksum");
  manifest.erase("format");
  manifest["from_the_future"] = {1, 2};
  CHECK(parse_manifest(seal(members_text(manifest))).step == 30);
  manifest["format"] = 2;
  require_error(ErrorKind::unsupported, {"format 2"},
                [&] { (void)parse_manifest(seal(members_text(manifest))); });
}

TEST_CASE_METHOD(ThreeVersions, "saves inherit the model folder of what was loaded, and no more") {
  const auto stamped = [](const RunWriter& writer, const Provenance& own = {}) {
    Manifest manifest;
    manifest.provenance = own;
    writer.stamp(manifest);
    return provenance_json(manifest.provenance);
  };
  const Provenance imported{.imported_from = "torch", .bookkeeping = {"loops"}};
  const Json inherited = provenance_json({.model_folder = "/bert"});
  {
    auto writer = open_run(run);
    CHECK(stamped(writer) == provenance_json({}));
    writer.start_from({.imported_from = "torch", .model_folder = "/bert", .bare_weights = true});
    CHECK(stamped(writer) == inherited);
    CHECK(stamped(writer, imported) == provenance_json(imported));
    CHECK(stamped(writer, {.model_folder = "/gpt"})["model_folder"] == "/gpt");
    commit(writer, 40);
  }
  auto writer = open_run(run);
  CHECK(stamped(writer) == inherited);
  writer.switch_to("3");
  CHECK(stamped(writer) == provenance_json({}));
}

TEST_CASE("all of a provenance survives a slot and a message") {
  Description description;
  description.manifest.block_bytes = 64;
  description.manifest.provenance = {"torch", "lightning", "/bert",
                                     true,    {"loops"},   {{"best", HUGE_VAL}}};
  const Json whole = provenance_json(description.manifest.provenance);
  CHECK(provenance_json(Description::parse(description.bytes()).manifest.provenance) == whole);
  CHECK(provenance_json(wire::unpack<Manifest>(wire::pack(description.manifest)).provenance) ==
        whole);
}

TEST_CASE_METHOD(ThreeVersions, "a second writer in the same process is refused") {
  const auto writer = open_run(run);
  require_error(ErrorKind::busy, {"pid"}, [&] { (void)open_run(run / "."); });
}

TEST_CASE("names that HDF5 or a file system would misread are escaped reversibly") {
  const std::vector<std::string> names{
      "a", "a/b", "c/d", "/e", "f//g", "h/./i", ".", ".shardkeep/checksums", "50%", "é"};
  std::vector<TensorKey> keys;
  keys.reserve(names.size());
  for (const auto& name : names) keys.push_back({"model", name});
  const auto paths = dataset_paths(keys);
  CHECK(paths == std::vector<std::string>{"a", "a%2Fb", "c/d", "%2Fe", "f%2F%2Fg", "h%2F.%2Fi",
                                          "%2E", "%2Eshardkeep/checksums", "50%25", "é"});
  for (std::size_t i = 0; i < names.size(); ++i) CHECK(unescape(paths[i]) == names[i]);
  CHECK(data_file_name("../a:b") == "%2E.%2Fa%3Ab.h5");
  CHECK_FALSE(is_data_file_name("../a.h5"));
}

}  // namespace
}  // namespace shardkeep
