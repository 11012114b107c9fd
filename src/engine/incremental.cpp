#include "engine/incremental.hpp"

#include "base/wire.hpp"
#include "store/verify.hpp"

namespace shardkeep {
namespace {

/// For each tensor, the parent's tensor with the same bytes, or null.
std::vector<const TensorInfo*> find_unchanged(const SavePlan& plan,
                                              const std::vector<std::uint64_t>& digests,
                                              const Manifest& parent) {
  std::vector<const TensorInfo*> unchanged(plan.layouts.size());
  for (std::size_t i = 0; i < unchanged.size(); ++i) {
    const TensorFacts& facts = plan.layouts[i].facts;
    const TensorInfo* old = parent.find(facts.key);
    if (old != nullptr && plan.twins[i] < 0 && facts.bytes() > 0 && old->dtype == facts.dtype &&
        old->shape == facts.shape && old->digest == digests[i]) {
      unchanged[i] = old;
    }
  }
  return unchanged;
}

/// A file is linked only while at least half of it is in use, which bounds the dead bytes.
std::vector<std::string> files_worth_linking(const std::vector<const TensorInfo*>& unchanged,
                                             const Manifest& parent) {
  std::map<std::string, std::int64_t> used;
  for (const TensorInfo* tensor : unchanged) {
    if (tensor != nullptr) used[tensor->file] += tensor->bytes();
  }
  std::vector<std::string> names;
  for (const auto& [name, bytes] : used) {
    if (2 * bytes >= parent.files.at(name).bytes) names.push_back(name);
  }
  return names;
}

std::string linked_name(const Manifest& parent, const std::string& file) {
  return parent.files.at(file).linked_name;
}

}  // namespace

std::vector<Borrowed> Borrower::borrow(Comm& comm, const SavePlan& plan,
                                       const std::vector<std::uint64_t>& digests,
                                       const FolderSource& parent, const fs::path& folder,
                                       Manifest& manifest) {
  const Manifest& old = parent.info();
  std::vector<const TensorInfo*> unchanged;
  const auto names =
      wire::unpack<std::vector<std::string>>(comm.from_root("save: choose files", [&] {
        unchanged = find_unchanged(plan, digests, old);
        return wire::pack(files_worth_linking(unchanged, old));
      }));
  FileNames files(names.begin(), names.end());
  keep_sound(comm, parent, files);

  return wire::unpack<std::vector<Borrowed>>(comm.from_root("save: link", [&] {
    std::erase_if(files, [&](const std::string& name) {
      return !try_link(parent.folder() / name, folder / linked_name(old, name));
    });
    for (const auto& name : files) manifest.files[linked_name(old, name)] = old.files.at(name);
    std::vector<Borrowed> borrowed(unchanged.size());
    for (std::size_t i = 0; i < unchanged.size(); ++i) {
      const TensorInfo* tensor = unchanged[i];
      if (tensor == nullptr || !files.contains(tensor->file)) continue;
      borrowed[i] = {linked_name(old, tensor->file), tensor->dataset, tensor->offset_bytes,
                     old.checksum_offsets[tensor - old.tensors.data()], tensor->digest};
    }
    return wire::pack(borrowed);
  }));
}

void Borrower::keep_sound(Comm& comm, const FolderSource& parent, FileNames& files) {
  const Manifest& old = parent.info();
  FileNames unread = files;
  std::erase_if(unread,
                [&](const auto& name) { return verified_.contains(linked_name(old, name)); });
  std::vector<std::string> suspect;
  try {
    const ProgressListener listener([&] { comm.timeout().note_progress(); });
    for (const Damage& damage :
         find_damage_in(parent.folder(), old, unread, {comm.rank(), comm.size()})) {
      suspect.push_back(fs::path(damage.path).filename());
    }
  } catch (const Error&) {
    // An old file that cannot be read is no reason to fail a new save.
    suspect.assign(unread.begin(), unread.end());
  }
  for (const auto& name : comm.unite(suspect)) {
    log_.warning("{} is damaged or unreadable, so its tensors are written afresh",
                 (parent.folder() / name).string());
    files.erase(name);
  }
  verified_.clear();
  for (const auto& name : files) verified_.insert(linked_name(old, name));
}

}  // namespace shardkeep
