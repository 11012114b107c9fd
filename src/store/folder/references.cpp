#include "store/folder/references.hpp"

#include "base/folder.hpp"
#include "store/folder/verify.hpp"

namespace shardkeep {
namespace {

using Tensors = std::vector<const TensorInfo*>;

/// Lists tensors of the parent. `linked` has the new name of each of its files that is now there.
void refer_to(const Manifest& parent, const Tensors& tensors,
              const std::map<std::string, std::string>& linked, Manifest& manifest) {
  for (const auto& [old_name, name] : linked) manifest.files[name] = parent.files.at(old_name);
  for (const TensorInfo* tensor : tensors) {
    const auto file = linked.find(tensor->file);
    if (file == linked.end()) continue;
    manifest.tensors.emplace_back(*tensor).file = file->second;
    manifest.checksum_offsets.push_back(parent.checksum_offsets[tensor - parent.tensors.data()]);
  }
  sort_tensors(manifest);
}

Tensors find_unchanged(std::span<const TensorLayout> layouts,
                       std::span<const std::uint64_t> digests, const Manifest& parent,
                       const Manifest& manifest) {
  Tensors unchanged;
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    const TensorFacts& facts = layouts[i].facts;
    const TensorInfo* old = parent.find(facts.key);
    if (old != nullptr && !layouts[i].tilings.empty() && old->dtype == facts.dtype &&
        old->shape == facts.shape && old->is_json == facts.is_json && old->digest == digests[i] &&
        attributes_of(parent, facts.key) == attributes_of(manifest, facts.key)) {
      unchanged.push_back(old);
    }
  }
  return unchanged;
}

/// A file is linked only while at least half of it is in use, which bounds the dead bytes.
std::vector<std::string> files_worth_linking(const Tensors& unchanged, const Manifest& parent) {
  std::map<std::string, std::int64_t> used;
  for (const TensorInfo* tensor : unchanged) used[tensor->file] += tensor->bytes();
  std::vector<std::string> names;
  for (const auto& [name, bytes] : used) {
    if (2 * bytes >= parent.files.at(name).bytes) names.push_back(name);
  }
  return names;
}

}  // namespace

void refer_to_components(const Located& parent,
                         const std::function<bool(const std::string&)>& wanted,
                         const fs::path& folder, Manifest& manifest) {
  const Manifest& old = parent.manifest;
  for (const auto& [component, values] : old.values) {
    if (wanted(component)) manifest.values[component] = values;
  }
  Tensors tensors;
  std::map<std::string, std::string> linked;
  for (const TensorInfo& tensor : old.tensors) {
    if (!wanted(tensor.key.component)) continue;
    if (old.block_bytes != manifest.block_bytes) {
      fail(ErrorKind::misuse, "{:?} cannot be carried unless block_bytes stays {}",
           tensor.key.component, old.block_bytes);
    }
    tensors.push_back(&tensor);
    // The component's own file may hold nothing but links, which h5py needs.
    for (const std::string& name : {tensor.file, data_file_name(tensor.key.component)}) {
      if (old.files.contains(name) && linked.emplace(name, name).second)
        link_or_copy(parent.folder / name, folder / name);
    }
  }
  refer_to(old, tensors, linked, manifest);
}

void UnchangedTensors::refer(Comm& comm, std::span<const TensorLayout> layouts,
                             std::span<const std::uint64_t> digests, const Located& parent,
                             const fs::path& folder, Manifest& manifest) {
  const Manifest& old = parent.manifest;
  Tensors unchanged;
  const auto names = comm.from_root("save: choose files", [&] {
    unchanged = find_unchanged(layouts, digests, old, manifest);
    return files_worth_linking(unchanged, old);
  });
  FileNames files(names.begin(), names.end());
  keep_sound(comm, parent, files);
  comm.on_root("save: link", [&] {
    std::map<std::string, std::string> linked;
    for (const auto& name : files) {
      const std::string& new_name = old.files.at(name).linked_name;
      if (try_link(parent.folder / name, folder / new_name)) linked[name] = new_name;
    }
    refer_to(old, unchanged, linked, manifest);
    if (!linked.empty()) manifest.increments = old.increments + 1;
  });
}

void UnchangedTensors::keep_sound(Comm& comm, const Located& parent, FileNames& files) {
  const Manifest& old = parent.manifest;
  FileNames unread = files;
  std::erase_if(
      unread, [&](const auto& name) { return verified_.contains(old.files.at(name).linked_name); });
  FileNames suspect;
  try {
    const ProgressListener listener([&] { comm.timeout().note_progress(); });
    for (const Damage& damage :
         find_damage_in(parent.folder, old, unread, {comm.rank(), comm.size()}))
      suspect.insert(fs::path(damage.path).filename());
  } catch (const Error&) {
    suspect = unread;  // An old file that cannot be read is no reason to fail a new save.
  }
  for (const auto& name : comm.unite(std::vector(suspect.begin(), suspect.end()))) {
    log_.warning("{} is damaged or unreadable, so its tensors are written afresh",
                 (parent.folder / name).string());
    files.erase(name);
  }
  verified_.clear();
  for (const auto& name : files) verified_.insert(old.files.at(name).linked_name);
}

}  // namespace shardkeep
