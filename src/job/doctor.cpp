#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>

#include <shardkeep/checkpointer.hpp>
#include <shardkeep/doctor.hpp>
#include <shardkeep/reader.hpp>

#include "base/hash.hpp"
#include "comm/sharing.hpp"
#include "store/hdf5/gate.hpp"

namespace shardkeep {
namespace {

using Level = Finding::Level;

Finding either(std::string topic, bool has, const char* otherwise) {
  return {std::move(topic), has ? Level::fine : Level::limited, has ? "yes" : otherwise};
}

Finding mpi_finding() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  std::string name = text.data();
  name = name.substr(0, name.find_first_of(",\n"));
  std::array<int, 3> version{};
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion)
  const bool open_mpi = std::sscanf(name.c_str(), "Open MPI v%d.%d.%d", version.data(), &version[1],
                                    &version[2]) == 3;
  if (open_mpi && version < std::array{5, 0, 6}) {
    return {"MPI", Level::limited,
            name + "; before 5.0.6 its MPI-IO can corrupt data, so upgrade or set read_back_all"};
  }
  return {"MPI", Level::fine, name};
}

Finding lock_finding(Comm& comm, const fs::path& folder) {
  std::optional<File> file;
  bool works = true;
  // Rank 0 must get the lock, and every other rank must then be refused.
  for (const bool roots_turn : {true, false}) {
    comm.run_phase("try locks", [&] {
      if (comm.is_root() != roots_turn) return;
      file = File::open_to_write(folder / "lock");
      works = try_lock(*file) == (roots_turn ? Locking::taken : Locking::refused);
    });
  }
  return either("locks", comm.all(works),
                "no; a second job would take a run over, and not be refused");
}

Finding rate_finding(Comm& comm, const fs::path& folder) {
  const std::int64_t elements = std::clamp((1 << 27) / comm.size(), 1 << 20, 1 << 24);
  std::vector<std::int64_t> numbers(elements);
  std::iota(numbers.begin(), numbers.end(), 1 + elements * comm.rank());
  State state;
  state.add("model",
            [&](Entries& entries) {
              entries.tensor("x", host_tensor(numbers.data(), DType::int64, {elements}));
            },
            {{"x", split(0)}});
  Checkpointer ckpt(comm.handle(), folder, {.log = {LogLevel::off}});
  const Stopwatch stopwatch;
  ckpt.save(state, 1);
  const double seconds = stopwatch.seconds();
  ckpt.close();
  const auto damage = Reader(comm.handle(), folder).verify().damage;
  if (!damage.empty())
    return {"write rate", Level::broken, "a save came back damaged: " + damage[0].cause};
  const double mebibytes = static_cast<double>(8 * elements * comm.size()) / (1 << 20);
  return {"write rate", Level::fine,
          fmt::format("{:.0f} MiB/s, for a durable save of {:.0f} MiB", mebibytes / seconds,
                      mebibytes)};
}

void examine_folder(Comm& comm, const fs::path& folder, std::vector<Finding>& findings) {
  std::string topic = "shared";
  try {
    std::optional<WriterLock> lock;
    comm.on_root("lock the folder",
                 [&] { lock.emplace(RunPaths(folder), 0, Log({LogLevel::off})).announce({}); });
    require_shared(comm, folder, lock ? &*lock : nullptr);
    findings.push_back(
        {topic, Level::fine, comm.size() > 1 ? "yes" : "not tried; run this under mpirun"});
    topic = "locks";
    findings.push_back(lock_finding(comm, folder));
    topic = "files";
    comm.on_root("try files", [&] {
      const bool reserves = File::open_to_write(folder / "one").reserve(1 << 20);
      findings.push_back(either("hard links", try_link(folder / "one", folder / "two"),
                                "no; snapshots are copies, and no save is incremental"));
      findings.push_back(either("fallocate", reserves,
                                "no; a full disk shows late, so each save is read back whole"));
    });
    topic = "write rate";
    findings.push_back(rate_finding(comm, folder / "run"));
  } catch (const Error& error) {
    findings.push_back({topic, Level::broken, error.what()});
  }
}

}  // namespace

std::vector<Finding> examine(MPI_Comm parent, const fs::path& folder) {
  Comm comm(parent, Transfer{}.timeout_seconds);
  const fs::path own = folder / comm.from_root("make a folder", [&] {
    std::string name = "shardkeep-doctor-" + random_id();
    claim_folder(folder / name);
    return name;
  });
  std::vector<Finding> findings{{"ranks", Level::fine, std::to_string(comm.size())},
                                mpi_finding(),
                                {"HDF5", Level::fine, hdf5::library_version()},
                                either("MPI threads", comm.all(mpi_has_threads()),
                                       "no MPI_THREAD_MULTIPLE; all saves block")};
  examine_folder(comm, own, findings);
  comm.on_root("remove the folder", [&] { fs::remove_all(own); });
  return comm.is_root() ? findings : std::vector<Finding>();
}

}  // namespace shardkeep
