#include "catalog/paths.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <unordered_set>

#include "base/error.hpp"
#include "base/folder.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"

namespace shardkeep {
namespace {

constexpr std::array<std::string_view, 4> stage_suffixes{"", ".partial", ".trash", ".leftovers"};

std::string folder_name(Version version, Stage stage) {
  return fmt::format("v{:08}{}", version, stage_suffixes.at(static_cast<std::size_t>(stage)));
}

/// A leading dot is always escaped, so no name is `.`, `..`, hidden, or the reserved group.
template <class Unsafe>
std::string escape(std::string_view text, Unsafe unsafe) {
  std::string escaped;
  for (const unsigned char letter : text) {
    if (letter == '%' || letter == 0 || (letter == '.' && escaped.empty()) || unsafe(letter)) {
      escaped += fmt::format("%{:02X}", letter);
    } else {
      escaped += static_cast<char>(letter);
    }
  }
  return escaped;
}

std::string escape_link(std::string_view name) {
  return escape(name, [](unsigned char letter) { return letter == '/'; });
}

/// Whether each part of the name can be a group, which no other tensor's name stands in the way of.
bool can_nest(std::string_view name, const std::unordered_set<std::string_view>& names) {
  // Here and in HDF5, each level takes time for the whole path.
  constexpr int most_levels = 1000;
  if (std::ranges::count(name, '/') > most_levels) return false;
  for (std::size_t start = 0;;) {
    const auto slash = name.find('/', start);
    const auto part = name.substr(start, slash - start);
    if (part.empty() || part == "." || part == "..") return false;
    if (slash == std::string_view::npos) return true;
    if (names.contains(name.substr(0, slash))) return false;
    start = slash + 1;
  }
}

}  // namespace

fs::path RunPaths::version(Version number, Stage stage) const {
  return versions() / folder_name(number, stage);
}

fs::path RunPaths::snapshot(std::string_view name) const {
  return snapshots() / escape_file_name(name);
}

std::optional<VersionFolder> version_folder_named(const std::string& name) {
  if (name.empty()) return std::nullopt;
  const auto number = parse_integer(std::string_view(name).substr(1, name.find('.') - 1));
  if (!number || *number < 1 || *number > max_version) return std::nullopt;
  for (const Stage stage : {Stage::whole, Stage::partial, Stage::trash, Stage::leftovers}) {
    if (name == folder_name(*number, stage)) return VersionFolder{*number, stage};
  }
  return std::nullopt;
}

std::vector<VersionFolder> RunPaths::version_folders() const {
  std::vector<VersionFolder> folders;
  for (const std::string& name : storage_->list(versions())) {
    if (const auto folder = version_folder_named(name)) folders.push_back(*folder);
  }
  std::ranges::stable_sort(folders, {}, &VersionFolder::version);
  return folders;
}

std::vector<std::string> RunPaths::snapshot_names() const {
  std::vector<std::string> names;
  for (const std::string& name : storage_->list(snapshots())) {
    const std::string text = unescape(name);
    const fs::path folder = snapshots() / name;
    if (escape_file_name(text) == name &&
        (storage_->is_remote() ? storage_->has_folder(folder) : is_real_folder(folder)))
      names.push_back(text);
  }
  return names;
}

std::vector<std::string> RunPaths::lease_tokens() const {
  std::vector<std::string> tokens;
  for (const fs::path name : storage_->list(root_)) {
    std::string token = name.stem().extension().string().erase(0, 1);
    if (is_id(token) && lease(token).filename() == name) tokens.push_back(std::move(token));
  }
  return tokens;
}

std::string escape_file_name(std::string_view text) {
  return escape(text, [](unsigned char letter) {
    return letter < 0x20 || letter == 0x7f ||
           std::string_view(R"(/\:*?"<>|)").find(static_cast<char>(letter)) != std::string::npos;
  });
}

std::string unescape(std::string_view name) {
  std::string text;
  for (std::size_t i = 0; i < name.size(); ++i) {
    unsigned char letter = name[i];
    if (letter == '%' && i + 2 < name.size()) {
      const char* digits = &name[i + 1];
      unsigned char escaped = 0;
      if (std::from_chars(digits, digits + 2, escaped, 16).ptr == digits + 2) {
        letter = escaped;
        i += 2;
      }
    }
    text += static_cast<char>(letter);
  }
  return text;
}

std::string data_file_name(std::string_view component) {
  return escape_file_name(component) + ".h5";
}

std::string linked_file_name(std::string_view file, std::string_view version_id) {
  const std::string ending = fmt::format(".{}.h5", version_id);
  return file.ends_with(ending) ? std::string(file)
                                : std::string(file.substr(0, file.rfind('.'))) + ending;
}

bool is_data_file_name(std::string_view name) {
  return name.ends_with(".h5") && name.size() <= 255 && escape_file_name(unescape(name)) == name;
}

std::vector<std::string> dataset_paths(const std::vector<TensorKey>& keys) {
  std::unordered_set<std::string_view> names;
  for (const TensorKey& key : keys) {
    if (key.holder.empty()) names.insert(key.name);
  }
  std::vector<std::string> paths;
  paths.reserve(keys.size());
  for (const TensorKey& key : keys) {
    if (!key.holder.empty()) {
      paths.push_back(
          fmt::format(".shardkeep/per_rank/{}/{}", escape_link(key.name), escape_link(key.holder)));
    } else if (can_nest(key.name, names)) {
      paths.push_back(escape(key.name, [](unsigned char) { return false; }));
    } else {
      paths.push_back(escape_link(key.name));
    }
  }
  return paths;
}

}  // namespace shardkeep
