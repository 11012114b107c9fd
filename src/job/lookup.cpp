#include "job/lookup.hpp"

#include "store/verify.hpp"

namespace shardkeep {

std::optional<Located> locate_to_verify(const RunPaths& run, const std::string& selector,
                                        std::vector<Damage>& damage) {
  if (const auto problem = Catalog(run).history_problem()) {
    damage.push_back(damage_of(*problem));
  }
  try {
    return require(run, selector);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    damage.push_back(damage_of(error));
    return std::nullopt;
  }
}

}  // namespace shardkeep
