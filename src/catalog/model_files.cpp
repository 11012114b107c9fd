#include "catalog/model_files.hpp"

#include <algorithm>

#include "base/folder.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "catalog/document.hpp"

namespace shardkeep {
namespace {

constexpr std::int64_t max_model_files_bytes = 256 << 20;
constexpr std::string_view templates_folder = "additional_chat_templates/";

bool is_plain_name(std::string_view name) {
  return !name.starts_with('.') && name.find_first_of("/\\") == std::string::npos &&
         printable(name) == name;
}

bool is_config_or_tokenizer(std::string_view name) {
  constexpr std::array patterns{"config.json",
                                "adapter_config.json",
                                "generation_config.json",
                                "processor_config.json",
                                "preprocessor_config.json",
                                "video_preprocessor_config.json",
                                "tokenizer_config.json",
                                "audio_tokenizer_config.json",
                                "chat_template.json",
                                "chat_template.jinja",
                                "tokenizer.json",
                                "tokenizer.model",
                                "tokenizer.model.v*",
                                "special_tokens_map.json",
                                "added_tokens.json",
                                "vocab.json",
                                "vocab.txt",
                                "vocab-src.json",
                                "vocab-tgt.json",
                                "entity_vocab.json",
                                "target_vocab.json",
                                "merges.txt",
                                "bpe.codes",
                                "dict.txt",
                                "spiece.model",
                                "spm.model",
                                "spm_char.model",
                                "sentencepiece.model",
                                "sentencepiece.bpe.model",
                                "source.spm",
                                "target.spm",
                                "tiktoken.model",
                                "*.tiktoken",
                                "tekken.json",
                                "normalizer.json",
                                "emoji.json",
                                "byte_maps.json",
                                "word_pronunciation.json",
                                "word_shape.json",
                                "prophetnet.tokenizer"};
  if (name.starts_with(templates_folder))
    return is_plain_name(name.substr(templates_folder.size())) && name.ends_with(".jinja");
  return is_plain_name(name) &&
         std::ranges::any_of(patterns, [&](const char* pattern) { return matches(pattern, name); });
}

bool is_model_code(std::string_view name) { return is_plain_name(name) && name.ends_with(".py"); }

/// Whether a config's `auto_map` names a file of code, or code among the files imports it.
bool is_named_in(const FolderFiles& files, const std::string& code) {
  const std::string module = fs::path(code).stem();
  return std::ranges::any_of(files, [&](const auto& file) {
    const auto& [name, text] = file;
    if (is_model_code(name)) return text.find("from ." + module + " ") != std::string::npos;
    return name.ends_with("config.json") &&
           text.find('"' + module + '.', text.find("\"auto_map\"")) != std::string::npos;
  });
}

std::optional<std::pair<std::string, DataFile>> holder_of_model_files(const Manifest& manifest) {
  for (const auto& [name, file] : manifest.files) {
    if (!file.model_files.empty()) return std::pair(name, file);
  }
  return std::nullopt;
}

/// Its one checksum covers all of it.
std::string read_holder(const fs::path& path, const DataFile& file, const Storage& storage) {
  auto bytes = storage.read(path, 2 * max_model_files_bytes);
  if (!bytes) fail_at(path, ErrorKind::damaged, "the file is missing");
  if (std::ssize(*bytes) != file.bytes || checksum(*bytes) != file.metadata_checksum)
    fail_at(path, ErrorKind::damaged, "the config and tokenizer do not match their checksum");
  return std::move(*bytes);
}

fs::path local_copy_in(const RunPaths& paths) { return paths.root() / "local.model-files"; }

std::string local_copy_of(const ModelFiles& files) {
  Json all = Json::object();
  for (const auto& [component, named] : files) {
    for (const auto& [name, bytes] : named)
      all[component][name] = Json::binary({bytes.begin(), bytes.end()});
  }
  return seal(members_text({{"files", encode(all)}}));
}

ModelFiles parse_local_copy(const Json& stored) {
  ModelFiles files;
  const Json all = decode(stored.at("files"));
  for (const auto& [component, named] : all.items()) {
    for (const auto& [name, bytes] : named.items())
      files[component][name].assign(bytes.get_binary().begin(), bytes.get_binary().end());
  }
  return files;
}

ModelFiles files_of_model(const fs::path& folder) {
  FolderFiles files = read_model_folder(folder);
  return files.empty() ? ModelFiles() : ModelFiles{{"model", std::move(files)}};
}

}  // namespace

bool is_model_folder(const fs::path& folder) {
  std::error_code unknown;
  return !folder.empty() && (fs::is_regular_file(folder / model_config, unknown) ||
                             fs::is_regular_file(folder / adapter_config, unknown));
}

FolderFiles read_model_folder(const fs::path& folder) {
  if (!is_model_folder(folder)) return {};
  auto names = names_in(folder);
  if (fs::is_directory(folder / templates_folder)) {
    for (const auto& name : names_in(folder / templates_folder))
      names.push_back(std::string(templates_folder) + name);
  }
  FolderFiles files;
  std::int64_t room = max_model_files_bytes;
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (const auto& name : names) {
      if (files.contains(name) ||
          !(is_model_code(name) ? is_named_in(files, name) : is_config_or_tokenizer(name)) ||
          !fs::is_regular_file(folder / name))
        continue;
      // A model hub's cache is made of symbolic links.
      files[name] = read_file(fs::canonical(folder / name), room).value_or("");
      room -= std::ssize(files[name]);
      has_grown = true;
    }
  }
  return files;
}

ModelFiles read_model_files(const Located& version) {
  const auto holder = holder_of_model_files(version.manifest);
  if (!holder) return {};
  const auto& [file_name, file] = *holder;
  const std::string bytes = read_holder(version.folder / file_name, file, *version.storage);
  ModelFiles files;
  for (const auto& [component, named] : file.model_files) {
    for (const auto& [name, place] : named) {
      // An export makes files of these names.
      if (is_config_or_tokenizer(name) || is_model_code(name))
        files[component][name] = bytes.substr(place.begin, place.size());
    }
  }
  return files;
}

void KeptModelFiles::replace(ModelFiles files) {
  if (files == *files_) return;
  files_ = std::make_shared<ModelFiles>(std::move(files));
  stored_.reset();
  has_local_copy_ = false;
}

void KeptModelFiles::fix(const fs::path& folder) {
  const std::scoped_lock lock(mutex_);
  replace(files_of_model(folder));
  is_fixed_ = true;
}

void KeptModelFiles::take(const std::function<ModelFiles()>& read, std::optional<Stored> stored) {
  const std::scoped_lock lock(mutex_);
  if (is_fixed_ || (stored && stored_ && stored->first == stored_->first)) return;
  asked_.clear();
  try {
    replace(read());
    if (stored) stored_ = std::move(stored);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    log_.warning("the next versions lack the model's config and tokenizer: {}", error.what());
    replace({});
  }
}

void KeptModelFiles::take_folder(const fs::path& folder) {
  take([&] { return files_of_model(folder); });
}

void KeptModelFiles::take_version(const Located& version) {
  take([&] { return read_model_files(version); }, holder_of_model_files(version.manifest));
}

void KeptModelFiles::take_local_save() {
  if (const auto text = read_file(local_copy_in(paths_), 4 * max_model_files_bytes))
    take([&] { return read_document(*text, parse_local_copy); });
}

void KeptModelFiles::note_save(const std::map<std::string, std::string>& origins) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [component, folder] : origins) {
    if (!asked_.insert(component).second) continue;
    ModelFiles files = *files_;
    FolderFiles& own = files[component];
    if (own.size() > own.count(adapter_config)) continue;
    try {
      own.merge(read_model_folder(folder));
      if (!own.empty()) replace(std::move(files));
    } catch (...) {
      log_.warning("the versions lack the model's tokenizer: {}", current_error().what());
    }
  }
  if (!has_local_saves_ || has_local_copy_) return;
  if (files_->empty()) {
    remove_path(local_copy_in(paths_));
  } else {
    lock_.replace(local_copy_in(paths_), local_copy_of(*files_));
  }
  has_local_copy_ = true;
}

std::shared_ptr<const ModelFiles> KeptModelFiles::link(const fs::path& current,
                                                       const fs::path& folder, Manifest& manifest) {
  std::unique_lock lock(mutex_);
  auto files = files_;
  const auto stored = stored_;
  lock.unlock();
  if (files->empty()) return nullptr;
  if (!stored) return files;
  const auto& [name, file] = *stored;
  try {
    (void)read_holder(current / name, file, *file_system());
  } catch (const Error& error) {
    log_.debug("the config and tokenizer are written afresh: {}", error.what());
    return files;
  }
  link_or_copy(current / name, folder / name);
  manifest.files[name] = file;
  return nullptr;
}

void KeptModelFiles::note_written(const std::shared_ptr<const ModelFiles>& files,
                                  const std::string& name, const DataFile& file) {
  const std::scoped_lock lock(mutex_);
  if (files == files_) stored_.emplace(name, file);
}

}  // namespace shardkeep
