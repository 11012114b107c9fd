#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>

#include <shardkeep/checkpointer.hpp>
#include <shardkeep/doctor.hpp>
#include <shardkeep/reader.hpp>

#include "base/file_system.hpp"
#include "base/folder.hpp"
#include "base/hash.hpp"
#include "base/process_id.hpp"
#include "base/settings.hpp"
#include "comm/sharing.hpp"
#include "doctor/file_system_checks.hpp"
#include "policy/launcher.hpp"
#include "store/hdf5/library.hpp"

namespace shardkeep {
namespace {

using Level = Finding::Level;

Finding mpi_finding() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  std::string name = text.data();
  name = name.substr(0, name.find_first_of(",\n"));
  std::ranges::replace(name, '\t', ' ');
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

Finding hosts_finding(Comm& comm) {
  const auto hosts = comm.unite(std::vector{host_name()}).size();
  return {"hosts", Level::fine,
          hosts > 1 ? std::to_string(hosts) : "1; what holds between hosts is not tried"};
}

/// Collective. Rank 0's, each with where it came from.
std::vector<Finding> settings_findings(Comm& comm) {
  const Settings given = settings();
  try {
    comm.run_phase("read the settings", require_sound_settings);
  } catch (const Error& error) {
    return {{"in force", Level::broken, error.what()}};
  }
  std::vector<Finding> findings;
  findings.reserve(given.origins.size());
  for (const auto& [key, origin] : given.origins)
    findings.push_back({"in force", Level::fine, fmt::format("{} = {}", key, origin)});
  if (findings.empty()) findings.push_back({"in force", Level::fine, "the built-in defaults"});
  if (!comm.all_equal(checksum(wire::pack(given.origins)))) {
    findings.push_back(
        {"in force", Level::limited,
         "other ranks have other settings; give all hosts the same files and variables"});
  }
  return findings;
}

class Examination {
 public:
  Examination(Comm& comm, fs::path folder, std::vector<Finding> findings)
      : comm_(comm), folder_(std::move(folder)), findings_(std::move(findings)) {}

  std::vector<Finding> carry_out() && {
    if (!note("shared", [&] { return sharing(); })) return std::move(findings_);
    if (!note("profile", [&] { return profile(); })) return std::move(findings_);
    note("coherent reads", [&] { return checks::coherent_reads(comm_, folder_); });
    note("shared pages", [&] { return checks::shared_pages(comm_, folder_, profile_); });
    note("locks", [&] { return checks::locks(comm_, folder_); });
    note("hard links", [&] { return checks::hard_links(comm_, folder_); });
    note("fallocate", [&] { return checks::reserving(comm_, folder_); });
    note("direct I/O", [&] { return checks::direct_io(comm_, folder_, profile_); });
    note("striping", [&] { return checks::striping(comm_, folder_); });
    note("write rate", [&] { return rate(Writer::collective, collective_rate_); });
    note("direct writer", [&] { return rate(Writer::direct, direct_rate_); });
    note("settings", [&] { return advice(); });
    return std::move(findings_);
  }

 private:
  /// Returns whether the check came to its end, which is the same on all ranks.
  template <class Check>
  bool note(const char* topic, Check check) {
    try {
      findings_.emplace_back(check()).topic = topic;
      return true;
    } catch (const Error& error) {
      findings_.push_back({topic, Level::broken, error.what()});
      return false;
    }
  }

  Finding sharing() {
    std::optional<WriterLock> lock;
    comm_.on_root("lock the folder", [&] {
      lock.emplace(RunPaths(folder_), LockRequest(), Log({LogLevel::off})).announce();
    });
    require_shared(comm_, folder_, lock ? &*lock : nullptr);
    return {.detail = comm_.size() > 1 ? "yes" : "not tried; run this under mpirun"};
  }

  Finding profile() {
    profile_ = shared_profile(comm_, RunPaths(folder_).writer());
    return {.detail = profile_.text()};
  }

  Finding rate(Writer writer, double& mebibytes_per_second) {
    const std::int64_t elements = std::clamp((1 << 27) / comm_.size(), 1 << 20, 1 << 23);
    std::vector<std::int64_t> numbers(elements);
    std::iota(numbers.begin(), numbers.end(), 1 + elements * comm_.rank());
    State state;
    state.add("model",
              [&](Entries& entries) {
                entries.tensor("x", host_tensor(numbers.data(), DType::int64, {elements}));
              },
              {{"x", split(0)}});
    const fs::path run = folder_ / (writer == Writer::direct ? "direct" : "collective");
    Checkpointer ckpt(comm_.handle(), run,
                      {.transfer = {.writer = writer}, .log = {LogLevel::off}});
    ckpt.save(state, 1);  // The first save also plans, and starts MPI-IO.
    const Stopwatch stopwatch;
    ckpt.save(state, 2);
    const double seconds = stopwatch.seconds();
    ckpt.close();
    const auto damage = Reader(comm_.handle(), run).verify().damage;
    if (!damage.empty())
      return {.level = Level::broken, .detail = "a save came back damaged: " + damage[0].cause};
    const double mebibytes = static_cast<double>(8 * elements * comm_.size()) / (1 << 20);
    mebibytes_per_second = mebibytes / seconds;
    return {.detail = fmt::format("{:.0f} MiB/s, for a durable save of {:.0f} MiB",
                                  mebibytes_per_second, mebibytes)};
  }

  [[nodiscard]] bool is_limited(std::string_view topic) const {
    return std::ranges::find(findings_, topic, &Finding::topic)->level == Level::limited;
  }

  [[nodiscard]] Finding advice() const {
    constexpr double beyond_noise = 1.5;
    std::vector<std::string_view> lines;
    if (direct_rate_ > beyond_noise * collective_rate_) lines.emplace_back(R"(writer = "direct")");
    if (is_limited("MPI")) lines.emplace_back("read_back_all = true");
    return {.detail = lines.empty() ? "the defaults" : fmt::to_string(fmt::join(lines, "; "))};
  }

  Comm& comm_;
  fs::path folder_;
  std::vector<Finding> findings_;
  FileSystemProfile profile_;
  double collective_rate_ = 0;  // Each stays 0 if its writer fails.
  double direct_rate_ = 0;
};

}  // namespace

std::vector<Finding> examine(MPI_Comm parent, const fs::path& folder) {
  Comm comm(parent, Transfer{}.timeout_seconds);
  const fs::path own = folder / comm.from_root("make a folder", [&] {
    require_connected(parent);
    std::string name = "shardkeep-doctor-" + random_id();
    claim_folder(folder / name);
    return name;
  });
  const bool threads = comm.all(mpi_has_threads());
  std::vector<Finding> findings{{"ranks", Level::fine, std::to_string(comm.size())},
                                hosts_finding(comm),
                                mpi_finding(),
                                {"HDF5", Level::fine, hdf5::library_version()},
                                {"MPI threads", threads ? Level::fine : Level::limited,
                                 threads ? "yes" : "no MPI_THREAD_MULTIPLE; all saves block"}};
  std::ranges::move(settings_findings(comm), std::back_inserter(findings));
  if (findings.back().level != Level::broken)
    findings = Examination(comm, own, std::move(findings)).carry_out();
  comm.agree("end the examination");  // No rank has a file open any more.
  comm.on_root("remove the folder", [&] { fs::remove_all(own); });
  return comm.is_root() ? findings : std::vector<Finding>();
}

}  // namespace shardkeep
