#include <array>

#include "output.hpp"
#include "progress.hpp"
#include "verbs.hpp"

namespace cli {

int diff(const Arguments& arguments) {
  const auto address = sk::Address::parse(arguments.address);
  const auto differences = with_progress("comparing", [&](const sk::Progress& progress) {
    return arguments.open(address.run)
        .diff(address.selector, sk::Address::parse(arguments.second), progress);
  });
  constexpr std::array kinds{"only_in_first", "only_in_second", "dtype", "shape", "contents"};
  sk::Json json = sk::Json::array();
  std::vector<Row> rows;
  for (const auto& [key, kind, detail] : differences) {
    const char* name = kinds.at(static_cast<std::size_t>(kind));
    json.push_back({{"key", key}, {"kind", name}, {"detail", detail}});
    rows.push_back({key, name, detail});
  }
  if (arguments.json) {
    print_json({{"identical", differences.empty()}, {"differences", json}});
  } else {
    print_table(differences.empty() ? std::vector<Row>{{"identical"}} : rows);
  }
  return differences.empty() ? exit_fine : exit_failed;
}

}  // namespace cli
