#include <shardkeep/local.hpp>

#include "job/local_commit.hpp"
#include "store/folder/verify.hpp"
#include "store/local/slot_folder.hpp"

namespace shardkeep {
namespace {

LocalRun listing_in(const SlotFolder& folder) {
  LocalRun listing{.run = folder.run(), .folder = folder.path(), .in_use = folder.is_in_use()};
  for (const fs::path& slot : folder.slots()) {
    std::error_code gone;
    const auto bytes = fs::file_size(slot, gone);
    if (!gone) listing.bytes += static_cast<std::int64_t>(bytes);
  }
  std::vector<std::string> for_a_restore_to_tell;
  std::map<std::pair<double, std::string>, LocalSave, std::greater<>> saves;
  for (const SealedSlot& slot : folder.sealed(for_a_restore_to_tell)) {
    const LocalLabel& label = slot.seal().save;
    const LocalSave save{label.step, label.parent, label.time_seconds, label.ranks};
    auto& held = saves.try_emplace({label.time_seconds, label.id}, save).first->second.held;
    held.insert(std::ranges::upper_bound(held, slot.seal().rank), slot.seal().rank);
  }
  for (auto& [key, save] : saves) listing.saves.push_back(std::move(save));
  return listing;
}

/// Whether a restore might need these slots, as far as this host can tell.
bool has_what_run_lacks(const SlotFolder& folder) try {
  if (folder.run().empty() || !fs::exists(folder.run())) return false;
  const Catalog run(folder.run());
  if (!folder.has_run_id(run.history().run_id)) return false;
  std::vector<std::string> unusable;
  bool has_current = false;
  for (const SealedSlot& slot : folder.sealed(unusable)) {
    if (descends(slot.seal().save, run.history())) return true;
    has_current = has_current || slot.seal().save.id == run.history().current_id;
  }
  if (has_current) require_stored_whole(run.locate({}), {});
  return false;
} catch (const std::exception&) {
  return true;
}

std::vector<LocalRun> visit_folders(const fs::path& dir, const fs::path& run,
                                    const std::function<bool(const SlotFolder&)>& should_free) {
  return at_site({.path = dir}, [&] {
    if (!fs::is_directory(dir)) fail(ErrorKind::absent, "there is no such folder");
    // The run may be gone. An empty last part is from a slash at the end.
    fs::path wanted = run.empty() ? run : fs::weakly_canonical(fs::absolute(run));
    if (!wanted.has_filename()) wanted = wanted.parent_path();
    std::vector<LocalRun> listings;
    for (SlotFolder& folder : SlotFolder::all_in(dir)) {
      if (!run.empty() && !folder.is_of(wanted)) continue;
      listings.push_back(listing_in(folder));
      if (listings.back().in_use || !should_free(folder)) continue;
      folder.free();
      listings.back().freed = true;
      if (fs::exists(folder.path())) fail_at(folder.path(), ErrorKind::io, "it cannot be removed");
    }
    return listings;
  });
}

}  // namespace

std::vector<LocalRun> list_local(const fs::path& dir, const fs::path& run) {
  return visit_folders(dir, run, [](const SlotFolder&) { return false; });
}

std::vector<LocalRun> free_local(const fs::path& dir, const fs::path& run, bool force) {
  return visit_folders(
      dir, run, [&](const SlotFolder& folder) { return force || !has_what_run_lacks(folder); });
}

Version commit_local(MPI_Comm comm, const std::filesystem::path& dir,
                     const std::filesystem::path& run, const Transfer& transfer) {
  Context context(comm, run, {.transfer = transfer, .local = {.dir = dir}});
  context.comm.on_root("open", [&] {
    if (!context.has_local_tier) fail(ErrorKind::misuse, "the local folder's name is empty");
    if (!fs::exists(Catalog(run).paths().history()))
      fail_at(run, ErrorKind::absent, "there is no run here");
  });
  OpenRun open(context, run);
  SaveQueue queue(context, open);
  const auto version = commit_slots(context, open, queue);
  if (!version) {
    fail_at(run, ErrorKind::absent,
            "these ranks see no whole local save that is newer than the current version");
  }
  context.comm.on_root("close: release", [&] { open.release(); });
  return *version;
}

}  // namespace shardkeep
