#include "store/local/failure_groups.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace shardkeep {

FailureGroups::FailureGroups(std::span<const SlotSite> sites) : group_of_(sites.size(), -1) {
  std::map<std::uint64_t, int> folders;
  std::map<std::uint64_t, int> hosts;
  std::map<int, int> groups_on_host;
  for (int rank = 0; rank < std::ssize(sites); ++rank) {
    if (!sites[rank].folder) continue;
    const auto [folder, is_new] = folders.try_emplace(*sites[rank].folder, size());
    if (is_new) {
      const int host = hosts.try_emplace(sites[rank].host, hosts.size()).first->second;
      groups_.push_back({{}, host, groups_on_host[host]++});
    }
    groups_[folder->second].members.push_back(rank);
  }
  hosts_ = static_cast<int>(hosts.size());
  std::ranges::sort(groups_, {},
                    [](const Group& group) { return std::pair{group.place_on_host, group.host}; });
  for (int group = 0; group < size(); ++group) {
    for (const int rank : members(group)) group_of_[rank] = group;
  }
}

std::vector<int> FailureGroups::partner_groups(int group, int copies) const {
  std::vector<int> chosen;
  std::set<int> hosts{groups_[group].host};
  const auto choose = [&](auto has_choice, auto suits) {
    for (int ahead = 1; ahead < size() && std::ssize(chosen) < copies && has_choice(); ++ahead) {
      if (const int other = (group + ahead) % size(); suits(other)) chosen.push_back(other);
    }
  };
  choose([&] { return std::ssize(hosts) < hosts_; },
         [&](int other) { return hosts.insert(groups_[other].host).second; });
  choose([] { return true; }, [&](int other) { return std::ranges::count(chosen, other) == 0; });
  return chosen;
}

std::vector<int> FailureGroups::partners_of(int rank, int copies) const {
  const int group = group_of(rank);
  const auto turn = std::ranges::lower_bound(members(group), rank) - members(group).begin();
  std::vector<int> partners = partner_groups(group, copies);
  for (int& partner : partners) partner = member(partner, turn);
  return partners;
}

std::vector<int> FailureGroups::protected_by(int rank, int copies) const {
  std::vector<int> ranks;
  const int own = group_of(rank);
  for (int group = 0; group < size(); ++group) {
    if (std::ranges::count(partner_groups(group, copies), own) == 0) continue;
    for (int turn = 0; const int other : members(group)) {
      if (member(own, turn++) == rank) ranks.push_back(other);
    }
  }
  std::ranges::sort(ranks);
  return ranks;
}

}  // namespace shardkeep
