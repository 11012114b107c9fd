#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "partitions/support.hpp"

namespace test {
namespace {

/// The stamp of each partition, by type and number.
using Stamps = std::map<std::pair<int, int>, int>;

struct Model {
  std::map<sk::Version, Stamps> versions{{0, {}}};
  sk::Version current = 0;
  Stamps written;
  Stamps seeded;

  int stamp_of(std::pair<int, int> key) {
    for (const Stamps* layer : {&written, &versions[current], &seeded}) {
      if (layer->contains(key)) return layer->at(key);
    }
    return 0;
  }

  void go_to(sk::Version version) {
    current = version;
    written.clear();
    std::erase_if(seeded,
                  [&](const auto& entry) { return versions[current].contains(entry.first); });
  }
};

/// Every rank plays the same sequence on the model, and those with a job play it on that too.
void play(Model& model, StoreJob* job, const std::vector<sk::EntityType>& types, int ranks,
          std::mt19937& random) {
  const auto below = [&](auto limit) { return static_cast<int>(random() % limit); };
  for (int move = 0; move < 40; ++move) {
    const int type = below(types.size());
    const std::pair key{type, below(types[type].rows.size())};
    const bool mine = below(ranks) == rank_in();
    const int stamp = 1 + below(999);
    const int action = below(20);
    const auto contents = [&] { return stamped(job->store, types[type], key.second, stamp); };
    CAPTURE(move, action, type, key.second);
    if (action < 4) {
      if (mine) job->store.write(types[type].name, key.second, contents());
      model.written[key] = stamp;
    } else if (action < 6) {
      const bool needed = model.stamp_of(key) == 0;
      if (mine) REQUIRE(job->store.seed(types[type].name, key.second, contents()) == needed);
      if (needed) model.seeded[key] = stamp;
    } else if (action < 9) {
      if (action == 6) {  // A save holds a write that is still under way.
        if (mine) (void)job->store.write_async(types[type].name, key.second, contents());
        model.written[key] = stamp;
      }
      const sk::Version version = model.versions.rbegin()->first + 1;
      if (job != nullptr) REQUIRE(job->ckpt.save(job->state, move) == version);
      for (const auto& entry : model.written) model.seeded.erase(entry.first);
      model.written.insert(model.versions[model.current].begin(),
                           model.versions[model.current].end());
      model.versions[version] = model.written;
      model.go_to(version);
    } else if (action < 11) {
      const sk::Version version =
          action == 9 || model.current == 0 ? model.current : 1 + below(model.versions.size() - 1);
      if (job != nullptr)
        version == model.current ? (void)job->ckpt.restore(job->state)
                                 : job->ckpt.switch_to(version);
      for (const auto& entry : model.written) model.seeded.erase(entry.first);
      model.go_to(version);
    } else if (job != nullptr) {
      REQUIRE(job->holds(type, key.second, model.stamp_of(key)));
    }
    idle_barrier();
  }
}

TEST_CASE("random writes, seeds, reads, saves, switches and restarts match a plain model") {
  const auto place = GENERATE(sk::Place::memory, sk::Place::disk);
  const int seed = GENERATE(1, 2);
  const std::vector types{entity_type("user", {40, 0, 13, 1, 90}, 300), entity_type("a/b", {25}),
                          entity_type("none", {0})};
  const TempRun run;
  std::mt19937 random(seed);
  Model model;
  for (int life = 0; life < 4; ++life) {
    const int ranks = life == 0 ? size_of() : 1 + static_cast<int>(random() % size_of());
    sk::StoreOptions options{.place = place,
                             .shard_bytes = std::array{100, 1000, 1 << 20}.at(random() % 3)};
    if (random() % 2 == 0) options.servers = {ranks - 1};
    auto saving = small_options();
    saving.incremental.enabled = life == 2;
    CAPTURE(place, seed, life, ranks);
    model.seeded.clear();
    model.go_to(model.current);
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, rank_in() < ranks ? 0 : 1, 0, &comm);
    std::optional<StoreJob> job;
    if (rank_in() < ranks) {
      job.emplace(run, types, options, comm, saving);
      job->ckpt.restore(job->state);
    }
    play(model, job ? &*job : nullptr, types, ranks, random);
    job.reset();
    MPI_Comm_free(&comm);
    idle_barrier();
  }
  REQUIRE(model.versions.size() > 8);
}

TEST_CASE("ranks and threads that fight over one partition never see it torn, nor does a save") {
  const TempRun run;
  StoreJob job(run, {entity_type("t", {2000}, 50)},
               {.place = GENERATE(sk::Place::memory, sk::Place::disk), .shard_bytes = 4096});
  const auto is_whole = [&](const sk::Partition& found) {
    return same(found,
                stamped(job.store, job.types[0], 0, numbers_of(found.embeddings)[0] / 100'000));
  };
  job.write(0, 0, 1);
  auto writer = std::async(std::launch::async, [&, rank = rank_in()] {
    for (int i = 1; i <= 100; ++i)
      job.store.write("t", 0, stamped(job.store, job.types[0], 0, i * 4 + rank));
  });
  for (int i = 0; i < 100; ++i) {
    REQUIRE(is_whole(job.store.maybe_read_async("t", 0).get().value()));
    if (i == 10) job.ckpt.save(job.state, 1);
  }
  writer.get();
  job.ckpt.restore(job.state);
  REQUIRE(is_whole(job.store.read("t", 0)));
}

}  // namespace
}  // namespace test
