#include "job/lookup.hpp"

#include "engine/verify.hpp"

namespace shardkeep {

std::optional<Located> locate_to_verify(const Address& address, std::vector<Damage>& damage) {
  if (const auto problem = Catalog(address.run).history_problem()) {
    damage.push_back(damage_of(*problem));
  }
  try {
    return require(address);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    damage.push_back(damage_of(error));
    return std::nullopt;
  }
}

}  // namespace shardkeep
