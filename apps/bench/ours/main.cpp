// shardkeep's side of the benchmark, and bare system calls. It takes the orders of contenders.py
// from a pipe, one to a line, and answers each with a line of figures.
#include <bit>
#include <cstring>
#include <optional>
#include <thread>

#include "bare.hpp"
#include "local.hpp"

namespace bench {
namespace {

using namespace std::chrono_literals;

struct Order {
  std::string who;
  fs::path path;
  std::vector<sk::Shape> shapes;
  std::string layout;
  sk::Json local;  ///< The `dir` and the `task` of the local tier.
};

sk::Checkpointer open_run(const Order& order, sk::Options options = {}) {
  options.log.level = sk::LogLevel::warning;
  if (order.who.ends_with("direct")) options.transfer.writer = sk::Writer::direct;
  return {MPI_COMM_WORLD, order.path, std::move(options)};
}

/// What stays from one order of a case to the next, as it would in a training job.
class Case {
 public:
  Figures save(const Order& order) {
    if (order.who.starts_with("bare")) return move_bare(order, true);
    Workload& tensors = workload(order);
    sk::Checkpointer& ckpt = run(order);
    return timed_io("wchar:", tensors.bytes(), [&] { ckpt.save(tensors.state, 1); });
  }

  /// From nothing, as a job that starts would.
  Figures restore(const Order& order) {
    if (order.who.starts_with("bare")) return move_bare(order, false);
    Workload& tensors = workload(order);
    tensors.clear();
    Figures figures = timed_io("rchar:", tensors.bytes(), [&] {
      sk::Reader(MPI_COMM_WORLD, order.path).restore(tensors.state);
    });
    tensors.check();
    return figures;
  }

  Figures stall(const Order& order) {
    Workload& tensors = workload(order);
    if (order.who == "memcpy") {
      if (!copy_) copy_.emplace(order.shapes, order.layout);
      return timed([&] {
        for (auto to = copy_->parts.begin(); const auto& from : tensors.parts)
          std::memcpy(to++->values.data(), from.values.data(), 4 * from.values.size());
      });
    }
    const bool overlap = order.who.ends_with("overlapped");
    // Its heartbeats would count as calls of a local save.
    sk::Checkpointer& ckpt =
        run(order, {.background = {.overlap = overlap}, .lease_seconds = 86'400});
    Figures figures = timed([&] { ckpt.save_async(tensors.state, 1); });
    if (overlap) {
      for (const double start = MPI_Wtime(); MPI_Wtime() - start < 0.25;) {
      }
      figures["fence after 0.25 s"] = timed([&] { ckpt.fence(); })[""];
    }
    figures["rest of the save"] = timed([&] { ckpt.wait(); })[""];
    return figures;
  }

  Figures local(const Order& order) {
    if (!local_) local_.emplace(order.path, order.local.at("dir"), workload(order));
    return local_->perform(order.local.at("task"));
  }

  Figures idle_step(const Order& order) {
    constexpr int steps = 20'000;
    const sk::State nothing;
    sk::Checkpointer& ckpt = run(
        order,
        {.every = {.minutes = 60}, .stop = {.on_signal = true}, .background = {.overlap = true}});
    const double seconds = timed([&] {
      for (int i = 0; i < steps; ++i) ckpt.step(nothing, ++step_, {{"loss", 1.0 / (i + 1)}});
    })[""];
    // Rank 1 is late with its fence, so rank 0's I/O thread has to wait.
    ckpt.save_async(nothing, ++step_);
    if (rank() == 0) ckpt.fence();
    std::this_thread::sleep_for(200ms);
    const double before = cpu_seconds();
    std::this_thread::sleep_for(500ms);
    const double waiting = (cpu_seconds() - before) / 0.5;
    ckpt.wait();
    return {{"", seconds / steps}, {"cores of a waiting I/O thread", waiting}};
  }

  /// About one percent of the bytes change.
  Figures incremental(const Order& order) {
    Workload& tensors = workload(order);
    sk::Checkpointer& ckpt = run(order, {.keep = {.last = 2}, .incremental = {.enabled = true}});
    double changed = 0;
    for (auto part = tensors.parts.rbegin(); changed < 0.01; ++part) {
      for (auto& value : part->values) ++value;
      changed += over_ranks(4.0 * static_cast<double>(part->values.size()), MPI_SUM) /
                 static_cast<double>(tensors.bytes());
    }
    Figures figures = timed_io("wchar:", tensors.bytes(), [&] { ckpt.save(tensors.state, 1); });
    if (!sk::Reader(MPI_COMM_WORLD, order.path).verify().damage.empty())
      throw std::runtime_error("it is damaged");
    figures["bytes changed"] = changed;
    return figures;
  }

  Figures memory(const Order& order) {
    Workload& tensors = workload(order);
    const double blocking = extra_memory([&] {
      auto ckpt = open_run(order);
      ckpt.save(tensors.state, 1);
      ckpt.restore(tensors.state);
    });
    const double background = extra_memory([&] {
      auto ckpt = open_run(order, {.keep = {.last = 1}, .save_without_restore = true});
      ckpt.save_async(tensors.state, 1);
      ckpt.wait();
    });
    const auto share = static_cast<double>(tensors.bytes() / ranks() >> 20);
    return {{"MiB, blocking", blocking}, {"MiB beyond its share, background", background - share}};
  }

  /// Rank 0 moves a partition whose shards lie on both ranks.
  Figures move(const Order& order) {
    auto& [store, state, contents] = table(order, sk::Place::memory);
    std::vector<float> other(contents.size(), 2);
    sk::Partition partition{sk::host_tensor(other.data(), sk::DType::float32, order.shapes[0])};
    if (rank() == 0) store.write("table", 0, partition);  // A read may be the first order.
    return timed([&] {
      if (rank() != 0) return;
      if (order.who == "memcpy") std::memcpy(other.data(), contents.data(), 4 * other.size());
      if (order.who.ends_with("write")) store.write("table", 0, partition);
      if (order.who.ends_with("read")) store.read("table", 0, partition);
    });
  }

  Figures commit(const Order& order) {
    if (order.who.starts_with("bare")) return move_bare(order, true);
    auto& [store, state, contents] =
        table(order, order.who.ends_with("disk") ? sk::Place::disk : sk::Place::memory);
    for (int part = rank(); part < std::ssize(order.shapes); part += ranks())
      store.write("table", part,
                  {sk::host_tensor(contents.data(), sk::DType::float32, order.shapes[0])});
    sync();
    sk::Checkpointer& ckpt = run(order);
    return timed([&] { ckpt.save(state, 1); });
  }

 private:
  /// One partition for each of the order's shapes, which are alike.
  struct Table {
    Table(const Order& order, sk::Place place)
        : store(MPI_COMM_WORLD,
                {{"table", order.shapes[0][1], sk::DType::float32,
                  std::vector(order.shapes.size(), order.shapes[0][0])}},
                {.place = place, .folder = order.path.parent_path()}),
          contents(volume(order.shapes[0])) {
      state.add("entities", store);
      for (std::uint32_t i = 0; float& value : contents)
        value = std::bit_cast<float>(weight_bits(i++));
    }

    sk::PartitionStore store;
    sk::State state;
    std::vector<float> contents;
  };

  Table& table(const Order& order, sk::Place place) {
    return tables_.try_emplace(place, order, place).first->second;
  }
  Workload& workload(const Order& order) {
    return workloads_.try_emplace({order.layout, order.shapes}, order.shapes, order.layout)
        .first->second;
  }
  sk::Checkpointer& run(const Order& order, const sk::Options& options = {}) {
    if (!runs_.contains(order.who)) runs_.emplace(order.who, open_run(order, options));
    return runs_.at(order.who);
  }
  Figures move_bare(const Order& order, bool writing) {
    std::int64_t bytes = 0;
    for (const auto& shape : order.shapes) bytes += 4 * volume(shape);
    if (!bare_) bare_.emplace(bytes);
    return timed([&] { bare_->move(order.path, order.who, writing); });
  }

  std::map<std::pair<std::string, std::vector<sk::Shape>>, Workload> workloads_;
  std::optional<Workload> copy_;
  std::optional<Bare> bare_;
  std::map<sk::Place, Table> tables_;
  std::map<std::string, sk::Checkpointer> runs_;
  std::optional<LocalTier> local_;
  std::int64_t step_ = 0;
};

void serve(const std::string& pipes) {
  const std::map<std::string, Figures (Case::*)(const Order&)> tasks{
      {"save", &Case::save},           {"restore", &Case::restore},
      {"stall", &Case::stall},         {"local", &Case::local},
      {"idle step", &Case::idle_step}, {"incremental", &Case::incremental},
      {"memory", &Case::memory},       {"move", &Case::move},
      {"commit", &Case::commit}};
  auto current = std::make_unique<Case>();
  std::ifstream pipe(pipes + std::to_string(rank()));
  for (std::string line; std::getline(pipe, line);) {
    const auto order = sk::Json::parse(line);
    Figures figures;
    if (order.at("task") == "forget") {
      current = std::make_unique<Case>();
    } else {
      figures = std::invoke(
          tasks.at(order.at("task")), *current,
          Order{order.at("who"), order.at("path").get<std::string>(), order.at("shapes"),
                order.at("layout"), order.value("local", sk::Json())});
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank() == 0) fmt::println("figures {}", sk::Json(figures).dump());
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  try {
    if (argc != 2) throw std::runtime_error("./run bench runs this program");
    bench::serve(argv[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
