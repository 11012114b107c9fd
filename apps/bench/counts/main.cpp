// What each rank sends and receives for a state of a fixed size: 2,000 tensors by rows, a value for
// each, and per-rank state. Open MPI's monitor counts the messages, MPI-IO's too. scaling.py runs
// it under strace, and counts the system calls between the marks.
#include <fmt/format.h>
#include <unistd.h>

#include <random>

#include "../ours/measure.hpp"
#include "comm/progress_timeout.hpp"

#include <shardkeep/shardkeep.hpp>

namespace sk = shardkeep;
using bench::rank;
using bench::ranks;

namespace {

/// By peer, what this rank has sent of tensors' contents.
std::vector<std::int64_t> data_bytes;

}  // namespace

extern "C" int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag,
                         MPI_Comm comm, MPI_Request* request) {
  if (tag == sk::data_tag) data_bytes[dest] += count;
  return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

namespace {

/// One of the monitor's counters, which have a number for each peer.
class Monitor {
 public:
  explicit Monitor(const char* name) {
    int index = 0;
    int count = 0;
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_T_pvar_session_create(&session_);
    if (MPI_T_pvar_get_index(name, MPI_T_PVAR_CLASS_SIZE, &index) != MPI_SUCCESS ||
        MPI_T_pvar_handle_alloc(session_, index, static_cast<void*>(&world), &handle_, &count) !=
            MPI_SUCCESS) {
      throw std::runtime_error("Open MPI's monitor is not on");
    }
    MPI_T_pvar_start(session_, handle_);
  }

  [[nodiscard]] std::vector<std::int64_t> read() const {
    std::vector<std::int64_t> sent(ranks());
    MPI_T_pvar_read(session_, handle_, sent.data());
    return sent;
  }

 private:
  MPI_T_pvar_session session_{};
  MPI_T_pvar_handle handle_{};
};

/// What the busiest rank other than 0 has sent and received.
double busiest(std::vector<std::int64_t> sent, const std::vector<std::int64_t>& less) {
  std::int64_t both = 0;
  for (int peer = 0; peer < ranks(); ++peer) sent[peer] -= less[peer];
  MPI_Reduce_scatter_block(sent.data(), &both, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
  for (const auto one : sent) both += one;
  return bench::over_ranks(rank() == 0 ? 0 : static_cast<double>(both), MPI_MAX);
}

void count(const char* run) {
  constexpr int tensors = 2000;
  const sk::Shape shape{64 / ranks(), 256};
  std::vector values(tensors, std::vector<float>(shape[0] * shape[1], 1));
  std::mt19937 engine(rank());
  sk::State state;
  state.add("engine", sk::rng(engine));
  state.add("optimizer", [&](sk::Entries& entries) {
    for (int i = 0; i < tensors; ++i) {
      entries.tensor({fmt::format("layers.{}.exp_avg", i), sk::split(0)},
                     sk::host_tensor(values[i].data(), sk::DType::float32, shape));
      entries.value(fmt::format("layers.{}.step", i), 7, [](const sk::Json&) {});
    }
  });
  sk::Checkpointer ckpt(MPI_COMM_WORLD, run, {.log = {.level = sk::LogLevel::warning}});

  const Monitor messages("pml_monitoring_messages_count");
  const Monitor bytes("pml_monitoring_messages_size");
  bench::Figures figures;
  for (const std::string phase : {"first save", "save", "restore"}) {
    const auto messages_before = messages.read();
    data_bytes = bytes.read();
    (void)access(("/mark/" + phase).c_str(), F_OK);
    if (phase == "restore") {
      ckpt.restore(state);
    } else {
      ckpt.save(state, 1);
    }
    (void)access("/mark/", F_OK);
    const auto messages_after = messages.read();
    figures[phase + ", metadata bytes"] = busiest(bytes.read(), data_bytes);
    figures[phase + ", messages"] = busiest(messages_after, messages_before);
  }
  if (rank() == 0) fmt::println("figures {}", sk::Json(figures).dump());
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
  try {
    if (argc != 2) throw std::runtime_error("./run bench runs this program");
    count(argv[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_T_finalize();
  MPI_Finalize();
}
