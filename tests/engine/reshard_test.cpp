#include <sys/resource.h>

#include <cstring>

#include "support/job.hpp"
#include "support/log.hpp"

namespace test {
namespace {

TEST_CASE("every placement restores into every other, from N ranks to M") {
  // Over the launches at 1 to 4 ranks, this covers every pair of counts once.
  const int world = size_of();
  for (const Layout saved : all_layouts) {
    for (int savers = 1; savers <= world; ++savers) {
      const TempRun run;
      on_ranks(savers, [&](MPI_Comm comm) {
        save_once(run, Sample(comm).add_assorted(saved).fill(1).state(), 1, comm);
      });
      for (int loaders = savers == world ? 1 : world; loaders <= world; ++loaders) {
        on_ranks(loaders, [&](MPI_Comm comm) {
          for (const Layout loaded : all_layouts) {
            CAPTURE(saved, savers, loaded, loaders);
            Sample sample(comm);
            read_into(run, sample.add_assorted(loaded).state(), {}, comm);
            REQUIRE(sample.holds(1));
          }
        });
      }
    }
  }
}

TEST_CASE("every placement goes to dealt structs and to boxes with gaps, and comes from them") {
  using Row = std::array<std::uint8_t, 53>;
  struct Padded {
    double before = 0;
    Row row{};
  };
  const auto sample_of = [](MPI_Comm comm, Layout layout) {
    Sample sample(comm);
    sample.add("u", {37, 53}, layout, sk::DType::uint8);
    return sample;
  };
  std::vector<Row> whole(37);
  std::memcpy(whole.data(),
              sample_of(MPI_COMM_SELF, Layout::replicated).fill(1).parts[0].bytes.data(), 37 * 53);
  for (const Layout layout : all_layouts) {
    CAPTURE(layout);
    const TempRun first;
    const TempRun dealt;
    const TempRun gapped;
    const int fewer = std::max(1, size_of() - 1);
    save_once(first, sample_of(MPI_COMM_WORLD, layout).fill(1).state());
    on_ranks(fewer, [&](MPI_Comm comm) {
      std::vector<Padded> structs;
      sk::State state;
      state.add("model", sk::structs(structs, {{"u", &Padded::row}}), sk::dealt());
      read_into(first, state, {}, comm);
      save_once(dealt, state, 1, comm);

      std::vector<Row> one(1);
      const auto box = sk::boxes({37, 53}, {{.offset = {5L * rank_in(comm), 0}}});
      state = {};
      state.add(
          "model",
          [&](sk::Entries& entries) {
            entries.tensor("u", sk::host_tensor(one.data(), sk::DType::uint8, {1, 53}));
          },
          sk::with_gaps(box));
      read_into(first, state, {}, comm);
      REQUIRE(one[0] == whole[5L * rank_in(comm)]);
      save_once(gapped, state, 1, comm);
    });
    Sample loaded = sample_of(MPI_COMM_WORLD, layout);
    read_into(dealt, loaded.state());
    REQUIRE(loaded.holds(1));
    read_into(gapped, loaded.state());
    int wrong = 0;
    for (const Part& part : loaded.parts) {
      for (std::size_t i = 0; const auto index : part.indices) {
        const auto row = index / 53;
        const bool was_held = row % 5 == 0 && row / 5 < fewer;
        wrong += part.bytes[i++] == std::byte(was_held ? whole[row][index % 53] : 0) ? 0 : 1;
      }
    }
    REQUIRE(wrong == 0);
  }
}

TEST_CASE("checksums depend on neither the rank count nor the placement") {
  const auto digests = [](int ranks, Layout layout, int generation) {
    const TempRun run;
    on_ranks(ranks, [&](MPI_Comm comm) {
      save_once(run, Sample(comm).add_assorted(layout).fill(generation).state(), 1, comm);
    });
    std::vector<std::uint64_t> found;
    for (const auto& tensor : sk::Run(run).info().tensors) found.push_back(tensor.digest);
    return found;
  };
  const auto reference = digests(1, Layout::replicated, 1);
  REQUIRE(reference.size() == 7);
  REQUIRE(digests(1, Layout::replicated, 2) != reference);
  for (const Layout layout : all_layouts) REQUIRE(digests(size_of(), layout, 1) == reference);
}

TEST_CASE("each placement is saved by all ranks, and restored into the next by fewer",
          "[sixteen]") {
  for (std::size_t i = 0; i < all_layouts.size(); ++i) {
    CAPTURE(i);
    const TempRun run;
    auto options = small_options();
    options.transfer.writer = i % 3 == 2 ? sk::Writer::direct : sk::Writer::collective;
    Sample saved(MPI_COMM_WORLD);
    sk::Checkpointer ckpt(MPI_COMM_WORLD, run, options);
    ckpt.save_async(saved.add_assorted(all_layouts[i]).fill(1).state(), 1);
    ckpt.close();
    on_ranks(size_of() - size_of() / 3, [&](MPI_Comm comm) {
      Sample loaded(comm);
      read_into(run, loaded.add_assorted(all_layouts[(i + 1) % all_layouts.size()]).state(), {},
                comm);
      REQUIRE(loaded.holds(1));
    });
  }
}

TEST_CASE("tensors that are large enough for direct I/O come back, from the cache or not") {
  if (size_of() != 3) SKIP("it needs three ranks");
  for (const sk::Writer writer : {sk::Writer::collective, sk::Writer::direct}) {
    const TempRun run;
    Sample sample(MPI_COMM_WORLD);
    for (const Layout layout : {Layout::rows, Layout::columns, Layout::replicated, Layout::flat}) {
      sample.add(std::to_string(sample.parts.size()), {701, 1003}, layout);
      sample.add(std::to_string(sample.parts.size()), {7, 3}, layout, sk::DType::uint8);
    }
    const auto state = sample.state();
    sk::Checkpointer ckpt(MPI_COMM_WORLD, run,
                          {.transfer = {.budget_bytes = 16 << 20, .writer = writer}});
    const std::string log = log_of([&] {
      sample.fill(1);
      ckpt.save(state, 1);
      ckpt.save_async(state, 2);
      ckpt.wait();
    });
    REQUIRE_THAT(log, !ContainsSubstring("direct I/O failed"));
    sample.fill(2);
    read_into(run.at("1"), state);
    REQUIRE(sample.holds(1));
    on_rank_0([&] { (void)text_of(run.version(2) / "model.h5"); });
    sample.fill(2);
    read_into(run, state);
    REQUIRE(sample.holds(1));
  }
}

TEST_CASE("groups of ranks may each split the same tensor, in their own order") {
  MPI_Comm group = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, size_of() % 2 == 0 ? rank_in() % 2 : 0, -rank_in(), &group);
  const TempRun run;
  save_once(run, Sample(group).add_assorted(Layout::columns).fill(1).state());
  Sample loaded(MPI_COMM_WORLD);
  read_into(run, loaded.add_assorted(Layout::rows).state());
  REQUIRE(loaded.holds(1));
  MPI_Comm_free(&group);
}

TEST_CASE("ranks that hold nothing take part") {
  const TempRun run;
  Sample sample(MPI_COMM_SELF);
  const bool holder = rank_in() == size_of() - 1;
  if (holder) sample.add_assorted(Layout::replicated);
  save_once(run, holder ? sample.fill(1).state() : sk::State());
  REQUIRE(read_into(run, holder ? sample.fill(2).state() : sk::State()).loaded.size() == 7);
  REQUIRE(sample.holds(1));
}

std::int64_t peak_memory_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

TEST_CASE("a shard above 4 GiB moves to another rank within the memory budget", "[large]") {
  constexpr std::int64_t columns = 1 << 16;
  constexpr std::int64_t rows = (1 << 13) + 5;
  std::vector<std::uint64_t> shard;
  bool padded = false;
  sk::State state;
  state.add("model",
            [&](sk::Entries& entries) {
              // Padding after each row keeps the memory from being used in place.
              const std::int64_t mine = std::ssize(shard) / (columns + 1);
              const sk::Shape strides{padded ? columns + 1 : columns, 1};
              entries.tensor("table", sk::host_tensor(shard.data(), sk::DType::uint64,
                                                      {mine, columns}, strides));
            },
            {{"table", sk::split(0)}});

  const TempRun run;
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run);
  if (rank_in() == 0) shard.resize(rows * (columns + 1));
  for (std::uint64_t i = 0, *at = shard.data(), size = shard.size(); i < size; ++i) at[i] = i;
  auto before = peak_memory_bytes();
  ckpt.save(state, 1);
  REQUIRE(peak_memory_bytes() - before < sk::Transfer{}.budget_bytes);

  shard = std::vector<std::uint64_t>(rank_in() == 1 ? rows * (columns + 1) : 0);
  padded = true;
  before = peak_memory_bytes();
  REQUIRE(ckpt.restore(state).has_value());
  REQUIRE(peak_memory_bytes() - before < sk::Transfer{}.budget_bytes);
  std::uint64_t wrong = 0;
  const std::uint64_t* at = shard.data();
  for (std::uint64_t i = 0; rank_in() == 1 && i < rows * columns; ++i)
    wrong += at[i + i / columns] != i ? 1 : 0;
  REQUIRE(wrong == 0);
}

TEST_CASE("different boxes of one local tensor are not taken for tied weights") {
  std::vector<std::int32_t> fused{1, 2, 3, 4};
  sk::State state;
  state.add("model", [&](sk::Entries& entries) {
    for (const std::int64_t start : {0, 2}) {
      entries.tensor({std::to_string(start), sk::boxes({2}, {{{0}, {2}, {start}}})},
                     sk::host_tensor(fused.data(), sk::DType::int32, {4}));
    }
  });
  const TempRun run;
  save_once(run, state);
  std::ranges::fill(fused, 0);
  read_into(run, state);
  REQUIRE(fused == std::vector<std::int32_t>{1, 2, 3, 4});
}

}  // namespace
}  // namespace test
