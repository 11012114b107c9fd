#include "store/local/failure_groups.hpp"

#include <random>
#include <set>

#include "support/checks.hpp"

namespace shardkeep {
namespace {

TEST_CASE("partners have other folders, and other hosts while there are any") {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const auto hosts = 1 + random() % 5;
    const auto folders_on_host = 1 + random() % 3;
    const auto copies = static_cast<int>(random() % 4);
    std::vector<SlotSite> sites(1 + random() % 20);
    std::set<std::uint64_t> all_folders;
    std::set<std::uint64_t> all_hosts;
    for (SlotSite& site : sites) {
      site.host = random() % hosts;
      site.folder = site.host * 10 + random() % folders_on_host;
      all_folders.insert(*site.folder);
      all_hosts.insert(site.host);
    }
    const FailureGroups groups(sites);
    std::vector<std::vector<int>> protects(sites.size());
    for (int rank = 0; rank < std::ssize(sites); ++rank) {
      CAPTURE(round, rank);
      std::set folders{*sites[rank].folder};
      std::set hosts_reached{sites[rank].host};
      for (const int partner : groups.partners_of(rank, copies)) {
        REQUIRE(folders.insert(*sites[partner].folder).second);
        hosts_reached.insert(sites[partner].host);
        protects[partner].push_back(rank);
      }
      REQUIRE(std::ssize(folders) == std::min<std::int64_t>(1 + copies, std::ssize(all_folders)));
      REQUIRE(std::ssize(hosts_reached) ==
              std::min<std::int64_t>(1 + copies, std::ssize(all_hosts)));
    }
    for (int rank = 0; rank < std::ssize(sites); ++rank)
      REQUIRE(groups.protected_by(rank, copies) == protects[rank]);
  }
}

TEST_CASE("on hosts that are alike, each rank keeps as many copies as it gets") {
  for (const int ranks_in_folder : {1, 2, 8}) {
    std::vector<SlotSite> sites(32);
    for (int rank = 0; rank < std::ssize(sites); ++rank)
      sites[rank] = {rank / ranks_in_folder, static_cast<std::uint64_t>(rank / 8)};
    const FailureGroups groups(sites);
    for (int rank = 0; rank < std::ssize(sites); ++rank)
      REQUIRE(groups.protected_by(rank, 2).size() == 2);
  }
}

}  // namespace
}  // namespace shardkeep
