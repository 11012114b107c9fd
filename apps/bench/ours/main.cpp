// shardkeep's side of the benchmark, and bare system calls by turns with it. It prints one line of
// JSON for each measurement. bench.py runs it.
#include <cstring>
#include <ctime>
#include <map>
#include <optional>
#include <thread>

#include "measure.hpp"
#include "workload.hpp"

namespace bench {
namespace {

using namespace std::chrono_literals;

struct Task {
  fs::path folder;
  std::vector<sk::Shape> shapes;
  std::string layout;
  int repeats = 0;
  bool cold = false;

  [[nodiscard]] fs::path run() const { return folder / "run"; }
  [[nodiscard]] fs::path version(sk::Version number) const {
    return run() / fmt::format("versions/v{:08}", number);
  }
  [[nodiscard]] sk::Checkpointer open(sk::Options options = {}) const {
    options.log.level = sk::LogLevel::warning;
    return {MPI_COMM_WORLD, run(), std::move(options)};
  }
  /// Runs `round(record)` once to warm up, when `record` does nothing, and then `repeats` times.
  template <class Round>
  void repeat(Round round) const {
    for (int i = 0; i <= repeats; ++i) {
      round([&](const std::string& who, const std::string& what, double value) {
        if (i > 0) report(who, what, value);
      });
    }
  }
};

/// Each rank moves its share of the bytes to or from a file of its own.
void bare(const Task& task, Workload& workload, bool writing) {
  int ranks = 1;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const fs::path path = task.folder / "bare" / std::to_string(rank());
  const int file = open(path.c_str(), writing ? O_WRONLY | O_CREAT : O_RDONLY, 0600);
  for (auto& part : workload.parts) {
    const auto size = 4 * std::ssize(part.values) / (task.layout == "replicated" ? ranks : 1);
    if ((writing ? write(file, part.values.data(), size) : read(file, part.values.data(), size)) !=
        size) {
      throw std::runtime_error("a bare read or write failed");
    }
  }
  if (writing && fsync(file) != 0) throw std::runtime_error("fsync failed");
  close(file);
}

/// From nothing, as a job that starts would.
double timed_restore(const Task& task, Workload& workload) {
  workload.clear();
  const double seconds =
      timed([&] { sk::Reader(MPI_COMM_WORLD, task.run()).restore(workload.state); });
  workload.check();
  return seconds;
}

void save_and_restore(const Task& task) {
  Workload workload(task.shapes, task.layout);
  std::optional<Workload> columns;
  if (task.layout == "rows" && task.shapes[0].size() == 2) columns.emplace(task.shapes, "columns");
  const auto bytes = static_cast<double>(workload.bytes());
  auto ckpt = task.open();
  sk::Version version = 0;
  task.repeat([&](auto record) {
    remove_and_settle(task.version(version));
    fs::create_directories(task.folder / "bare");
    record("bare", "save", timed([&] { bare(task, workload, true); }));
    record("bare", "restore", timed([&] { bare(task, workload, false); }));
    if (task.cold) {
      drop_from_cache(task.folder);
      record("bare", "cold restore", timed([&] { bare(task, workload, false); }));
    }
    remove_and_settle(task.folder / "bare");

    const double written = bytes_written();
    record("shardkeep", "save", timed([&] { version = ckpt.save(workload.state, version); }));
    record("shardkeep", "bytes written", (bytes_written() - written) / bytes);
    const double read = bytes_read();
    record("shardkeep", "restore", timed_restore(task, workload));
    record("shardkeep", "bytes read", (bytes_read() - read) / bytes);
    if (columns) record("shardkeep", "restore to columns", timed_restore(task, *columns));
    if (task.cold) {
      drop_from_cache(task.folder);
      record("shardkeep", "cold restore", timed_restore(task, workload));
    }
  });
}

void save_only(const Task& task) { task.open().save(Workload(task.shapes, task.layout).state, 1); }

void restore_only(const Task& task) {
  Workload workload(task.shapes, task.layout);
  task.repeat([&](auto record) { record("shardkeep", "restore", timed_restore(task, workload)); });
}

void compute(double seconds) {
  for (const double start = MPI_Wtime(); MPI_Wtime() - start < seconds;) {
  }
}

void stalls(const Task& task) {
  Workload workload(task.shapes, task.layout);
  Workload copy(task.shapes, task.layout);
  for (const bool overlap : {false, true}) {
    auto ckpt = task.open(
        {.keep = {.last = 1}, .save_without_restore = true, .background = {.overlap = overlap}});
    task.repeat([&](auto record) {
      if (!overlap) {
        record("memcpy", "stall", timed([&] {
                 for (std::size_t i = 0; i < copy.parts.size(); ++i) {
                   const auto& from = workload.parts[i].values;
                   std::memcpy(copy.parts[i].values.data(), from.data(), 4 * from.size());
                 }
               }));
      }
      record("shardkeep", overlap ? "overlapped call" : "stall",
             timed([&] { ckpt.save_async(workload.state, 1); }));
      if (overlap) {
        compute(0.25);
        record("shardkeep", "fence after 0.25 s", timed([&] { ckpt.fence(); }));
      }
      ckpt.wait();
    });
    ckpt.close();
    timed_restore(task, copy);
  }
}

void overheads(const Task& task) {
  const sk::State nothing;
  auto ckpt = task.open(
      {.every = {.minutes = 60}, .stop = {.on_signal = true}, .background = {.overlap = true}});
  std::int64_t step = 0;
  task.repeat([&](auto record) {
    constexpr int steps = 20'000;
    record("shardkeep", "idle step", timed([&] {
                                       for (int i = 0; i < steps; ++i)
                                         ckpt.step(nothing, ++step, {{"loss", 1.0 / (i + 1)}});
                                     }) / steps);
    // Rank 1 is late with its fence, so rank 0's I/O thread has to wait.
    ckpt.save_async(nothing, ++step);
    if (rank() == 0) ckpt.fence();
    std::this_thread::sleep_for(200ms);
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(500ms);
    record("shardkeep", "waiting cpu",
           static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / 0.5);
    ckpt.wait();
  });
}

void incremental(const Task& task) {
  Workload workload(task.shapes, task.layout);
  auto ckpt = task.open({.keep = {.last = 2}, .incremental = {.enabled = true}});
  ckpt.save(workload.state, 0);
  task.repeat([&](auto record) {
    std::size_t changed = 0;
    for (std::size_t i = task.shapes.size();
         static_cast<double>(changed) < 0.01 * static_cast<double>(workload.bytes());) {
      auto& values = workload.parts[--i].values;
      for (auto& value : values) ++value;
      changed +=
          static_cast<std::size_t>(over_ranks(4.0 * static_cast<double>(values.size()), MPI_SUM));
    }
    const auto bytes = static_cast<double>(workload.bytes());
    const double written = bytes_written();
    record("shardkeep", "save", timed([&] { ckpt.save(workload.state, 1); }));
    record("shardkeep", "bytes written", (bytes_written() - written) / bytes);
    record("shardkeep", "bytes changed", static_cast<double>(changed) / bytes);
  });
  if (!sk::Reader(MPI_COMM_WORLD, task.run()).verify().damage.empty())
    throw std::runtime_error("it is damaged");
}

void memory(const Task& task) {
  Workload workload(task.shapes, task.layout);
  double share = 0;
  for (const auto& part : workload.parts)
    share += 4.0 * static_cast<double>(part.values.size()) / (1 << 20);
  report("shardkeep", "blocking memory", extra_memory([&] {
           auto ckpt = task.open();
           ckpt.save(workload.state, 1);
           ckpt.restore(workload.state);
         }));
  remove_and_settle(task.run());
  report("shardkeep", "background memory", extra_memory([&] {
                                             auto ckpt = task.open();
                                             ckpt.save_async(workload.state, 1);
                                             ckpt.wait();
                                           }) - over_ranks(share, MPI_MAX));
}

/// Four partitions of 256 MiB. Rank 0 moves one, whose shards lie on both ranks.
void partitions(const Task& task) {
  const std::vector<sk::Shape> shapes(4, {1 << 18, 256});
  Workload workload(shapes, "rows");
  for (const auto& [place, where] :
       {std::pair{sk::Place::memory, "memory"}, {sk::Place::disk, "disk"}}) {
    sk::PartitionStore store(
        MPI_COMM_WORLD, {{"table", 256, sk::DType::float32, {1 << 18, 1 << 18, 1 << 18, 1 << 18}}},
        {.place = place, .folder = task.folder});
    sk::State state;
    state.add("entities", store);
    std::vector<float> mine(1 << 26, 1);
    std::vector<float> other(mine.size(), 2);
    sk::Partition partition{sk::host_tensor(mine.data(), sk::DType::float32, shapes[0])};
    const auto alone = [](auto work) { return timed([&] { rank() == 0 ? work() : void(); }); };
    task.repeat([&](auto record) {
      if (place == sk::Place::memory) {
        record("memcpy", "move",
               alone([&] { std::memcpy(other.data(), mine.data(), 4 * mine.size()); }));
        record("shardkeep write", "move", alone([&] { store.write("table", 0, partition); }));
        mine.back() = 0;
        record("shardkeep read", "move", alone([&] { store.read("table", 0, partition); }));
        if (rank() == 0 && mine != other) throw std::runtime_error("the partition came back wrong");
        mine.back() = 1;
      }
      const auto what = fmt::format("commit from-{}", where);
      // Both are timed with the partitions waiting, and just after as many pages were freed. A
      // virtual machine can be slow to give out pages that have been free for a while.
      for (const int part : {rank(), rank() + 2}) store.write("table", part, partition);
      fs::create_directories(task.folder / "bare");
      bare(task, workload, true);
      remove_and_settle(task.folder / "bare");
      fs::create_directories(task.folder / "bare");
      record("bare", what, timed([&] { bare(task, workload, true); }));
      remove_and_settle(task.folder / "bare");
      auto ckpt = task.open();

      record("shardkeep", what, timed([&] { ckpt.save(state, 1); }));
      ckpt.close();
      remove_and_settle(task.run());
      task.open().restore(state);  // The store lets go of the files.
    });
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  try {
    using namespace bench;
    if (argc != 2) throw std::runtime_error("./run bench runs this program");
    const auto order = sk::Json::parse(std::ifstream(argv[1]));
    const std::map<std::string, void (*)(const Task&)> tasks{{"save and restore", save_and_restore},
                                                             {"save", save_only},
                                                             {"restore", restore_only},
                                                             {"stall", stalls},
                                                             {"overheads", overheads},
                                                             {"incremental", incremental},
                                                             {"memory", memory},
                                                             {"partitions", partitions}};
    tasks.at(order.at("task"))({order.at("folder").get<std::string>(), order.at("shapes"),
                                order.at("layout"), order.at("repeats"), order.at("cold")});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
