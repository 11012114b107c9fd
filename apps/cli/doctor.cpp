#include <array>

#include <shardkeep/doctor.hpp>

#include "mpi.hpp"
#include "output.hpp"
#include "progress.hpp"

namespace cli {

int doctor(const Arguments& arguments) {
  return with_mpi([&](bool speak) {
    constexpr std::array levels{"fine", "limited", "broken"};
    sk::Json json = sk::Json::array();
    std::vector<Row> rows;
    bool usable = true;
    const auto findings = with_progress(
        "trying", [&](const auto&) { return sk::examine(MPI_COMM_WORLD, arguments.address); },
        speak);
    for (const auto& [topic, level, detail] : findings) {
      const char* name = levels.at(static_cast<std::size_t>(level));
      json.push_back({{"topic", topic}, {"level", name}, {"detail", detail}});
      rows.push_back({topic, name, detail});
      usable = usable && level != sk::Finding::Level::broken;
    }
    if (speak) arguments.json ? print_json(json) : print_table(rows);
    return usable ? exit_fine : exit_failed;
  });
}

}  // namespace cli
