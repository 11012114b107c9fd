// A small tier that follows "Adding to it: A store" in docs/architecture.md, step by step.
#include "base/hash.hpp"
#include "job/job.hpp"
#include "support/counting.hpp"

namespace test {
namespace {

/// What the tier keeps, which every rank has whole: the last version's manifest and bytes.
struct Kept {
  sk::Manifest manifest;
  std::vector<std::string> tensors;
  std::vector<sk::Checksums> checksums;
};

// Step 1.
class MemoryTransaction final : public sk::Transaction {
 public:
  MemoryTransaction(sk::Comm& comm, const sk::Captured& save, Kept& kept)
      : comm_(comm), save_(save), kept_(kept) {}

  [[nodiscard]] bool wants(int tensor) const override { return save_.plan->twins[tensor] < 0; }
  void write(const std::vector<Block>& blocks) override {
    for (const auto& [tensor, offset, bytes, checksum] : blocks) {
      mine_.push_back(
          {{tensor, offset}, {reinterpret_cast<const char*>(bytes.data()), bytes.size()}});
    }
  }
  void finish(const std::vector<sk::Checksums>& checksums) override {
    next_ = {comm_.broadcast(save_.manifest), {}, comm_.broadcast(checksums)};
    for (const auto& layout : save_.plan->layouts) {
      const auto& facts = layout.facts;
      next_.manifest.tensors.push_back(
          {.key = facts.key, .dtype = facts.dtype, .shape = facts.shape, .is_json = facts.is_json});
      next_.tensors.emplace_back(facts.bytes(), '\0');
    }
    for (const auto& [place, bytes] : comm_.all_gather(std::move(mine_)))
      next_.tensors[place.first].replace(place.second, bytes.size(), bytes);
    for (std::size_t tensor = 0; const int twin : save_.plan->twins) {
      if (twin >= 0) next_.tensors[tensor] = next_.tensors[twin];
      if (twin >= 0) next_.checksums[tensor] = next_.checksums[twin];
      next_.manifest.tensors[tensor].digest = sk::digest_of(next_.checksums[tensor]);
      ++tensor;
    }
  }
  sk::Committed commit(const sk::SaveCost& /*so_far*/) override {
    kept_ = std::move(next_);
    if (save_.carries_components || !save_.unchanged.empty()) kept_.manifest.id = "incomplete";
    return {};
  }

 private:
  sk::Comm& comm_;
  const sk::Captured& save_;
  Kept& kept_;
  std::vector<std::pair<std::pair<int, std::int64_t>, std::string>> mine_;
  Kept next_;
};

// Step 2.
class MemorySource final : public sk::BlockSource {
 public:
  explicit MemorySource(const Kept& kept) : kept_(kept) {}

  [[nodiscard]] const sk::Manifest& info() const override { return kept_.manifest; }
  sk::Blob& open(int tensor) override {
    return blobs_.try_emplace(tensor, kept_.tensors[tensor]).first->second;
  }
  [[nodiscard]] std::vector<sk::Checksums> checksums(std::span<const int> tensors) override {
    std::vector<sk::Checksums> tables;
    for (const int tensor : tensors)
      tables.push_back(tensor < 0 ? sk::Checksums() : kept_.checksums[tensor]);
    return tables;
  }
  [[nodiscard]] sk::ErrorSite site_of(int tensor) const override {
    return {.path = "memory", .tensor = info().tensors[tensor].key.text()};
  }

 private:
  struct Bytes final : sk::Blob {
    explicit Bytes(std::string_view given) : text(given) {}
    [[nodiscard]] std::int64_t size() override { return std::ssize(text); }
    void read(std::int64_t offset, std::span<std::byte> out) override {
      if (offset + std::ssize(out) > size()) sk::fail(sk::ErrorKind::damaged, "it is too short");
      text.copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
    }
    [[nodiscard]] Traits traits() const override { return {}; }

    std::string_view text;
  };

  const Kept& kept_;
  std::map<int, Bytes> blobs_;
};

// Step 3.
class MemoryTier final : public sk::Tier {
 public:
  std::unique_ptr<sk::Transaction> begin(sk::Comm& comm, const sk::Captured& save) override {
    comm.on_root("keep in memory", [&] {
      if (is_full) sk::fail(sk::ErrorKind::io, "the memory is full");
    });
    return std::make_unique<MemoryTransaction>(comm, save, kept);
  }
  std::vector<sk::Candidate> list(sk::Comm& comm, const sk::History& history) override {
    const sk::Version version =
        comm.broadcast(history.current_id == kept.manifest.id ? history.current : 0);
    if (version == 0) return {};
    return {{version, std::to_string(version), this}};
  }
  std::shared_ptr<sk::BlockSource> open(sk::Comm& /*comm*/, const sk::Candidate& save) override {
    kept.manifest.version = save.version;
    return std::make_shared<MemorySource>(kept);
  }

  Kept kept;
  bool is_full = false;
};

// Step 4, for a tier that has no option.
struct CheckpointerWith : sk::Checkpointer {
  CheckpointerWith(sk::Checkpointer opened, const std::shared_ptr<sk::Tier>& tier)
      : Checkpointer(std::move(opened)) {
    job().add_tier(tier);
  }
};

struct JobWithTier : Counting {
  JobWithTier() { options.log.level = sk::LogLevel::off; }

  /// Saves two steps, the second in the background, and then damages the second version.
  void save_and_damage() {
    CheckpointerWith ckpt(open(), tier);
    for (const int step : {1, 2}) {
      sample.fill(step);
      counter.json = step;
      REQUIRE((step == 1 ? ckpt.save(state, step) : ckpt.save_async(state, step).wait()) == step);
    }
    ckpt.close();
    on_rank_0([&] { fs::remove(run.version(2) / "model.h5"); });
  }

  std::int64_t resumed_step() {
    sample.fill(-1);
    const auto step = CheckpointerWith(open(), tier).restore(state).value_or(sk::Restored()).step;
    REQUIRE((sample.holds(static_cast<int>(step)) && counter.json == step));
    return step;
  }

  std::shared_ptr<MemoryTier> tier = std::make_shared<MemoryTier>();
};

TEST_CASE_METHOD(JobWithTier, "an added tier stands in for a damaged version", "[stores]") {
  SECTION("by itself") {}
  SECTION("behind the slots") {
    options.local = {.dir = run.string() + "-slots", .every_steps = 9};
  }
  SECTION("from the live tensors") { options.background.staging_cap_bytes = 1; }
  save_and_damage();
  REQUIRE(resumed_step() == 2);
}

TEST_CASE_METHOD(JobWithTier, "a damaged block in an added tier leads to an older version",
                 "[stores]") {
  save_and_damage();
  tier->kept.tensors.at(0).at(0) ^= 1;
  REQUIRE(resumed_step() == 1);
}

TEST_CASE_METHOD(JobWithTier, "an added tier that fails commits nothing", "[stores]") {
  CheckpointerWith ckpt(open(), tier);
  tier->is_full = true;
  require_shared_error(sk::ErrorKind::io, {"memory is full"}, [&] { ckpt.save(state, 1); });
  REQUIRE(saved_steps().empty());
  tier->is_full = false;
  REQUIRE(ckpt.save(state, 1) == 1);
}

}  // namespace
}  // namespace test
