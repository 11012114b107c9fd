// The layouts of simulations, beyond what the resharding test shows of them.
#include <numeric>

#include "support/job.hpp"

namespace test {
namespace {

using Longs = std::vector<std::int64_t>;

Longs numbers_from(std::int64_t first, std::int64_t count, std::int64_t stride = 1) {
  Longs numbers(count);
  for (std::int64_t i = 0; i < count; ++i) numbers[i] = first + i * stride;
  return numbers;
}

template <class T>
sk::State state_with(T& value, sk::Placement placement = {}) {
  sk::State state;
  state.add("u", value, std::move(placement));
  return state;
}

Longs all_numbers_in(const std::string& address) {
  Longs all;
  read_into(address, state_with(all));
  return all;
}

TEST_CASE("shared nodes that disagree are treated as replicas are") {
  if (size_of() < 2) SKIP("it needs two ranks");
  const std::int64_t first = 4L * rank_in();
  Longs nodes = numbers_from(first, 5);
  const auto state = state_with(nodes, sk::boxes({4 * size_of() + 1}, {{.offset = {first}}}));
  const TempRun run;
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, small_options());
  if (rank_in() == 1) nodes[0] = -1;
  require_shared_error(sk::ErrorKind::misuse, {"different bytes"}, [&] { ckpt.save(state, 1); });
  nodes[0] = first;
  ckpt.save(state, 1);

  if (rank_in() == 1) nodes[0] = -1;
  const Longs drifted = nodes;
  ckpt.save(state, 2);
  nodes.assign(5, 0);
  read_into(run, state);
  REQUIRE(nodes == drifted);
  require_shared_error(sk::ErrorKind::mismatch, {"lowest_rank"}, [&] { all_numbers_in(run); });
  Longs all;
  read_into(run, state_with(all), {.lowest_rank = true});
  REQUIRE(all == numbers_from(0, 4 * size_of() + 1));
}

TEST_CASE("a periodic grid keeps its wrapped node, also on a rank that has both ends") {
  const std::int64_t count = 4L * size_of();
  const std::int64_t first = 4L * rank_in();
  Longs nodes = numbers_from(first, 5);
  nodes[4] %= count;
  const Longs wanted = nodes;
  const auto state =
      state_with(nodes, sk::boxes({count}, {{{first}, {4}, {0}}, {{nodes[4]}, {1}, {4}}}));
  const TempRun run;
  nodes[4] = -1;
  require_shared_error(sk::ErrorKind::misuse, {"different bytes"}, [&] { save_once(run, state); });
  nodes = wanted;
  save_once(run, state);
  REQUIRE(all_numbers_in(run) == numbers_from(0, count));
  nodes.assign(5, -1);
  read_into(run, state);
  REQUIRE(nodes == wanted);
}

TEST_CASE("gaps are refused unless they are declared, and are then stored as zeros") {
  Longs own{rank_in() + 1};
  const Longs ids{100L * rank_in() + 7};
  Longs wanted(100L * size_of());
  for (int rank = 0; rank < size_of(); ++rank) wanted[100 * rank + 7] = rank + 1;
  for (const auto& placement : {sk::boxes({std::ssize(wanted)}, {{.offset = ids}}),
                                sk::rows_by_id(std::ssize(wanted), ids)}) {
    const TempRun run;
    require_shared_error(sk::ErrorKind::misuse, {"gap", "u/"},
                         [&] { save_once(run, state_with(own, placement)); });
    const auto state = state_with(own, sk::with_gaps(placement));
    save_once(run, state);
    REQUIRE(all_numbers_in(run) == wanted);
    own[0] = 0;
    read_into(run, state);
    REQUIRE(own[0] == rank_in() + 1);
  }
  const TempRun run;
  const auto sparse = state_with(own, sk::with_gaps(sk::rows_by_id(1L << 50, ids)));
  require_shared_error(sk::ErrorKind::misuse, {"thousandth"}, [&] { save_once(run, sparse); });
  require_error(sk::ErrorKind::misuse, {"gaps"}, [] { (void)sk::with_gaps(sk::split(0)); });
}

TEST_CASE("rows follow their ids when those move between saves, by every route") {
  const std::int64_t count = 300L * size_of();
  Longs ids;
  Longs rows;
  const auto state = state_with(rows, sk::rows_by_id(count, ids, 1));
  const TempRun run;
  const TempFolder memory;
  const auto move = [&](std::int64_t step) {
    ids.clear();
    for (auto id = count; id > 0; --id) {
      if ((id / step + step) % size_of() == rank_in()) ids.push_back(id);
    }
    rows = ids;
    for (auto& row : rows) row *= step;
  };
  auto options = small_options();
  options.local = {.dir = memory.path(), .every_steps = 1};
  options.incremental.enabled = true;
  {
    sk::Checkpointer ckpt(MPI_COMM_WORLD, run, options);
    for (std::int64_t step = 1; step <= 3; ++step) {
      move(step);
      step == 1 ? ckpt.save(state, step) : ckpt.save_async(state, step).wait();
      REQUIRE(all_numbers_in(run) == numbers_from(step, count, step));
    }
    move(4);
    REQUIRE(ckpt.step(state, 4).saving_locally);
    ckpt.wait();
  }
  move(7);
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, options);
  REQUIRE(ckpt.restore(state).value_or(sk::Restored{}).local);
  for (auto& id : ids) id *= 4;
  REQUIRE(rows == ids);
}

TEST_CASE("rows follow ids that the same restore loads") {
  const std::int64_t count = 2L * size_of();
  const Longs saved{count - 1 - rank_in(), rank_in()};
  Longs ids = saved;
  Longs rows = saved;
  auto state = state_with(rows, sk::rows_by_id(count, ids));
  state.add("ids", ids, sk::per_rank());
  const TempRun run;
  save_once(run, state);
  ids = numbers_from(2L * rank_in(), 2);
  rows = {-1, -1};
  read_into(run, state);
  REQUIRE(ids == saved);
  REQUIRE(rows == saved);

  ids = rows = {0};
  require_shared_error(sk::ErrorKind::misuse, {"loaded the ids", "1 rows and 2 ids", "unspecified"},
                       [&] { read_into(run, state); });
}

TEST_CASE("wrong ids are refused by name, on all ranks") {
  const TempRun run;
  const auto refuses = [&](const Longs& last_ranks, const std::string& words) {
    Longs rows{1, 2};
    const Longs ids = rank_in() == size_of() - 1 ? last_ranks : Longs{0, 1};
    require_shared_error(sk::ErrorKind::misuse, {words, "u/"},
                         [&] { save_once(run, state_with(rows, sk::rows_by_id(2, ids))); });
  };
  refuses({0, 2}, "the id 2 is not from 0 to 1");
  refuses({-1, 0}, "the id -1");
  refuses({1, 1}, "the id 1 twice");
  refuses({1}, "2 rows and 1 ids");
  if (size_of() > 1) refuses({1, 0}, "different bytes in row");
  REQUIRE(versions_in(run).empty());
}

TEST_CASE("thousands of boxes of one row are held by id, beside a rank that has one box") {
  constexpr std::int64_t many = 5000;
  const bool has_many = rank_in() == 0;
  const auto count = many + 3L * (size_of() - 1);
  Longs rows = numbers_from(many + 3L * (rank_in() - 1), 3);
  std::vector<sk::LocalBox> held{{.offset = {rows[0]}}};
  if (has_many) {
    rows = numbers_from(many - 1, many, -1);
    held.clear();
    for (std::int64_t i = 0; i < many; ++i) held.push_back({{rows[i]}, {1}, {i}});
  }
  const Longs wanted = rows;
  const auto state = state_with(rows, sk::boxes({count}, held));
  const TempRun run;
  save_once(run, state);
  REQUIRE(sk::Run(run).info().tensors[0].layout == "by id");
  REQUIRE(all_numbers_in(run) == numbers_from(0, count));
  std::ranges::fill(rows, -1);
  read_into(run, state);
  REQUIRE(rows == wanted);
}

struct Particle {
  std::array<double, 3> position{};
  char kind = 0;
  std::int32_t id = 0;
  int unsaved = 9;

  bool operator==(const Particle&) const = default;
};

std::vector<Particle> particles_from(int first, int count) {
  std::vector<Particle> particles;
  for (int id = first; id < first + count; ++id)
    particles.push_back({{id + 0.25, -1.0 * id, 3}, static_cast<char>(id % 7), id});
  return particles;
}

sk::State dealt_state(std::vector<Particle>& particles) {
  sk::State state;
  const auto fields = sk::structs(
      particles, {{"x", &Particle::position}, {"kind", &Particle::kind}, {"id", &Particle::id}});
  state.add("particles", fields, sk::dealt());
  return state;
}

TEST_CASE("each rank gets its own particles back, and on other ranks they are dealt evenly") {
  const int ranks = size_of();
  const auto before = [](int rank) { return 31 * rank * (rank - 1) / 2 + (rank > 0 ? 1 : 0); };
  const int total = before(ranks);
  const auto own = particles_from(before(rank_in()), before(rank_in() + 1) - before(rank_in()));
  auto particles = own;
  const TempRun run;
  save_once(run, dealt_state(particles));
  particles.assign(2, {});
  read_into(run, dealt_state(particles));
  REQUIRE(particles == own);
  for (int fewer = 1; fewer < ranks; ++fewer) {
    on_ranks(fewer, [&](MPI_Comm comm) {
      read_into(run, dealt_state(particles), {}, comm);
      const int rank = rank_in(comm);
      REQUIRE(particles == particles_from(total / fewer * rank + std::min(rank, total % fewer),
                                          total / fewer + (rank < total % fewer ? 1 : 0)));
    });
  }
}

TEST_CASE("a restore that is refused leaves a vector's length alone") {
  Longs numbers{1, 2, 3};
  const TempRun run;
  save_once(run, state_with(numbers, sk::dealt()));
  numbers = {5};
  double extra = 0;
  auto state = state_with(numbers, sk::dealt());
  state.add("extra", extra);
  require_shared_error(sk::ErrorKind::mismatch, {"missing"}, [&] { read_into(run, state); });
  REQUIRE(numbers == Longs{5});
}

TEST_CASE("numbers, strings, arrays and vectors each take one line") {
  struct Things {
    double time = 0;
    std::uint64_t seed = 0;
    bool is_on = false;
    std::string name;
    std::array<std::complex<float>, 2> modes{};
    std::vector<float> history;
    std::vector<std::array<int, 2>> own;
    std::array<double, 4> grid{};

    sk::State state() {
      sk::State state;
      state.add("time", time);
      state.add("seed", seed);
      state.add("is on", is_on);
      state.add("name", name);
      state.add("modes", modes);
      state.add("history", history);
      state.add("own", own, sk::per_rank());
      state.add("grid", sk::host_tensor(grid.data(), sk::DType::float64, {2, 2}), sk::split(1));
      return state;
    }
    bool operator==(const Things&) const = default;
  };
  Things saved{0.1, ~std::uint64_t{0},         true, "héllo", {{{1, 2}, {3, 4}}}, {1, 2, 3},
               {},  {1, 2, 3, 1.0 * rank_in()}};
  saved.own.assign(rank_in(), {rank_in(), 5});
  const TempRun run;
  save_once(run, saved.state());
  Things loaded;
  loaded.own.resize(7);
  read_into(run, loaded.state());
  REQUIRE(loaded == saved);

  std::int32_t narrow = 0;
  sk::State state;
  state.add("seed", narrow);
  require_shared_error(sk::ErrorKind::mismatch, {"cannot hold 18446744073709551615"},
                       [&] { read_into(run, state); });
}

TEST_CASE("attributes for a name that no tensor has are refused") {
  Longs numbers{1};
  auto state = state_with(numbers);
  require_error(sk::ErrorKind::misuse, {"no component"}, [&] { state.describe("v", {{"a", 1}}); });
  state.describe("u", {{"units", "K"}}, "typo");
  const TempRun run;
  require_shared_error(sk::ErrorKind::misuse, {"typo", "matches no name"},
                       [&] { save_once(run, state); });
}

}  // namespace
}  // namespace test
