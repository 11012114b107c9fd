#include <sys/wait.h>
#include <unistd.h>

#include <set>

#include "partitions/shards.hpp"
#include "partitions/support.hpp"
#include "support/claim.hpp"

namespace test {
namespace {

using Kind = sk::ErrorKind;

void save_table(const fs::path& run, const sk::EntityType& type, const std::vector<int>& parts) {
  StoreJob job(run, {type});
  for (const int part : parts) job.write(0, part, 1);
  job.ckpt.save(job.state, 1);
}

TEST_CASE("shards go round the servers from an evenly spaced first one, and never overlap") {
  const sk::ShardMap map({{250, 0, 1000, 99}}, 4, 100);
  std::vector<std::vector<int>> servers(4);
  std::set<std::pair<int, std::int64_t>> taken;
  for (int slot = 0; const std::int64_t bytes : {250, 0, 1000, 99}) {
    map.for_each_shard(slot, {0, bytes}, [&](int server, std::int64_t there, sk::Range part) {
      servers[slot].push_back(server);
      REQUIRE(there + part.size() <= map.bytes_on(server));
      for (auto at = there; at < there + part.size(); ++at) taken.emplace(server, at);
    });
    ++slot;
  }
  REQUIRE(servers ==
          std::vector<std::vector<int>>{{0, 1, 2}, {}, {2, 3, 0, 1, 2, 3, 0, 1, 2, 3}, {3}});
  REQUIRE(taken.size() == 1349);
}

TEST_CASE("too little memory is refused at the start, with the amount") {
  require_shared_error(Kind::misuse, {"need 3264 bytes", "is 1000"}, [] {
    sk::PartitionStore(MPI_COMM_WORLD, {entity_type("t", {100})}, {.memory_cap_bytes = 1000});
  });
  require_shared_error(Kind::io, {"need 35184372088832 bytes"}, [] {
    sk::PartitionStore(MPI_COMM_WORLD, {entity_type("t", {std::int64_t{1} << 40})},
                       {.shard_bytes = 1 << 30});
  });
}

TEST_CASE("wrong types and contents are refused, and change nothing") {
  require_shared_error(Kind::misuse, {"out of range"},
                       [] { sk::PartitionStore(MPI_COMM_WORLD, {entity_type("t", {-1})}); });
  if (size_of() > 1) {
    require_shared_error(Kind::misuse, {"disagree"}, [] {
      sk::PartitionStore(MPI_COMM_WORLD, {entity_type("t", {rank_in()})});
    });
  }
  const TempRun run;
  StoreJob job(run, {entity_type("t", {3, 4})});
  job.write(0, 0, 1);
  require_error(Kind::misuse, {"no entity type"}, [&] { (void)job.store.read("x", 0); });
  require_error(Kind::misuse, {"no number 2"}, [&] { (void)job.store.read("t", 2); });
  require_error(Kind::absent, {"partition 1 of t"}, [&] { (void)job.store.read("t", 1); });
  auto other = job.store.allocate("t", 1);
  require_error(Kind::misuse, {"[3, 7]", "[4, 7]"}, [&] { job.store.write("t", 0, other); });
  require_error(Kind::misuse, {"[3, 7]", "[4, 7]"}, [&] { job.store.read("t", 0, other); });
  other.opaque.resize(1);
  job.store.write_async("t", 1, other).wait();
  require_shared_error(Kind::misuse, {"background write", "max_opaque_bytes"},
                       [&] { job.ckpt.save(job.state, 1); });
  REQUIRE(job.holds(0, 0, 1));
  job.store.write("t", 1, stamped(job.store, job.types[0], 1, 2));
  job.ckpt.save(job.state, 1);
}

TEST_CASE("a read fills the caller's buffer, whatever its strides") {
  const TempRun run;
  StoreJob job(run, {entity_type("t", {2})});
  job.write(0, 0, 1);
  std::array<std::int32_t, 14> transposed{};
  sk::Partition out{sk::host_tensor(transposed.data(), sk::DType::int32, {2, 7}, {1, 2})};
  job.store.read("t", 0, out);
  REQUIRE(transposed[1] == 100'007);
  job.store.write("t", 0, out);
  REQUIRE(job.holds(0, 0, 1));
}

TEST_CASE("a written partition whose file is gone is an error, and not the older rows") {
  const TempRun run;
  StoreJob job(run, {entity_type("t", {3})}, {.place = sk::Place::disk});
  job.write(0, 0, 1);
  job.ckpt.save(job.state, 1);
  job.write(0, 0, 2);
  on_rank_0([&] { fs::remove_all(run / "pending-partitions"); });
  require_error(Kind::io, {"gone"}, [&] { (void)job.store.maybe_read("t", 0); });
  require_shared_error(Kind::io, {"gone"}, [&] { job.ckpt.save(job.state, 2); });
}

TEST_CASE("a type with no changed partition keeps its file, across a restart and a seed") {
  const TempRun run;
  const std::vector types{entity_type("still", {30, 30}), entity_type("moving", {30})};
  for (const int stamp : {1, 2}) {
    StoreJob job(run, types);
    job.ckpt.restore(job.state);
    stamp == 1 ? job.write(0, 0, 1)
               : (void)job.store.seed("still", 1, stamped(job.store, types[0], 1, 5));
    job.write(1, 0, stamp);
    job.ckpt.save(job.state, stamp);
  }
  REQUIRE(
      fs::equivalent(run.version(1) / "entities.still.h5", run.version(2) / "entities.still.h5"));
  REQUIRE_FALSE(
      fs::equivalent(run.version(1) / "entities.moving.h5", run.version(2) / "entities.moving.h5"));
  REQUIRE(sk::Run(run).verify().damage.empty());
}

TEST_CASE("partitions are committed in the background: reads go on, and writes wait") {
  for (const sk::Place place : {sk::Place::memory, sk::Place::disk}) {
    const TempRun run;

    StoreJob job(run, {entity_type("t", {30, 40})}, {.place = place});
    job.write(0, 0, 1);
    holding_back = true;
    job.ckpt.save_async(job.state, 1);
    REQUIRE(job.holds(0, 0, 1));
    const auto later = stamped(job.store, job.types[0], 0, 2);
    std::future<void> written;
    if (rank_in() == 0) {
      written = job.store.write_async("t", 0, later);
      REQUIRE(written.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
    }
    REQUIRE(versions_in(run).empty());
    idle_barrier();
    holding_back = false;
    REQUIRE(job.ckpt.wait() == 1);
    if (written.valid()) written.get();
    idle_barrier();
    REQUIRE(job.holds(0, 0, 2));
    job.ckpt.restore(job.state);
    REQUIRE(job.holds(0, 0, 1));
  }
}

TEST_CASE("a restore with other partitions keeps the order of rows, and absent rows stay absent") {
  const TempRun run;
  save_table(run, entity_type("t", {10, 20, 30}), {0, 1});
  for (const auto& rows : {std::vector<std::int64_t>{7, 23, 5, 25}, {30, 30}}) {
    StoreJob job(run, {entity_type("t", rows)});
    job.ckpt.restore(job.state);
    for (int part = 0; part < std::ssize(rows); ++part)
      REQUIRE(job.holds(0, part, part < std::ssize(rows) / 2 ? 1 : 0));
    job.ckpt.save(job.state, 2);
  }
  StoreJob job(run, {entity_type("t", {60})});
  require_shared_error(Kind::mismatch, {"30 of the 60 rows", "initialise"},
                       [&] { job.ckpt.restore(job.state); });
}

TEST_CASE("only a warm start lets a table gain rows, or leaves opaque state behind") {
  const TempRun first;
  save_table(first, entity_type("t", {10, 20}, 99), {0, 1});
  auto grown = entity_type("t", {25, 25, 5});
  grown.initialise = [](std::int64_t first_row, std::span<std::byte> bytes) {
    std::ranges::fill(bytes, static_cast<std::byte>(first_row));
  };
  for (const auto& [type, word] :
       {std::pair{grown, "init_from"}, {entity_type("t", {30}, 99), "opaque"}}) {
    StoreJob job(first, {type});
    require_shared_error(Kind::mismatch, {word}, [&] { job.ckpt.restore(job.state); });
  }
  const TempRun second;
  for (int life = 0; life < 2; ++life) {
    StoreJob job(second, {grown});
    job.ckpt.restore(job.state, {.init_from = {first}});
    const auto mixed = job.store.read("t", 1);
    REQUIRE(numbers_of(mixed.embeddings)[5 * 7 - 1] == 100'000 + 30 * 7 - 1);
    REQUIRE(numbers_of(mixed.embeddings)[5 * 7] == 0x1E1E1E1E);
    REQUIRE((mixed.state.empty() && mixed.opaque.empty()));
    REQUIRE(job.holds(0, 2, 0));
    job.ckpt.save(job.state, 1);
    on_rank_0([&] { fs::remove_all(first); });
  }
}

TEST_CASE("damaged rows make the restore fall back, and do not wait for a read") {
  const TempRun run;
  StoreJob job(run, {entity_type("t", {50, 50})});
  for (const int stamp : {1, 2}) {
    job.write(0, 1, stamp);
    job.ckpt.save(job.state, stamp);
  }
  on_rank_0([&] {
    const auto info = sk::Run(run).info();
    const auto* tensor = info.find({"entities.t", "embeddings"});
    flip_bit(run.version(2) / tensor->file, tensor->offset_bytes + tensor->bytes() - 1);
  });
  REQUIRE(job.ckpt.restore(job.state).value().version == 1);
  REQUIRE(job.holds(0, 1, 1));
}

TEST_CASE("a forked child can close its copy of a store, which leaves the parent's alone") {
  const TempRun run;
  StoreJob job(run, {entity_type("t", {50, 50})});
  job.write(0, 1, 1);
  const pid_t child = fork();
  if (child == 0) {
    alarm(10);
    job.store.close();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  REQUIRE(status == 0);
  job.ckpt.save(job.state, 1);
  REQUIRE(job.holds(0, 1, 1));
}

TEST_CASE("the progress of an export to BigGraph counts only what is exported") {
  const TempRun run;
  save_table(run, entity_type("t", {3, 4}), {0, 1});
  if (rank_in() == 0) {
    std::pair<std::int64_t, std::int64_t> last;
    sk::export_version(
        sk::Run(run), "", run / "exported", {.format = sk::Format::pbg},
        [&](auto done_bytes, auto total_bytes) { last = {done_bytes, total_bytes}; });
    constexpr std::int64_t embeddings_bytes = 7 * 7 * sizeof(std::int32_t);
    REQUIRE(last == std::pair(embeddings_bytes, embeddings_bytes));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace
}  // namespace test
