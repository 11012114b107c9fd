#include "formats/output.hpp"

#include "base/folder.hpp"
#include "base/hash.hpp"

namespace shardkeep {
namespace {

/// A file that was private stays so.
void replace_keeping_mode(const fs::path& from, const fs::path& to) {
  if (fs::exists(to)) fs::permissions(from, fs::status(to).permissions());
  rename_path(from, to);
}

}  // namespace

Output::Output(const fs::path& destination, Kind kind, bool force) : kind_(kind), force_(force) {
  if (destination.empty()) fail(ErrorKind::misuse, "the destination's name is empty");
  destination_ = fs::weakly_canonical(fs::absolute(destination));
  if (!destination_.has_filename()) destination_ = destination_.parent_path();
  require_free();
  // A folder that is there may be a mount point, so the files are built inside it.
  const fs::path home = fs::is_directory(destination_) ? destination_ : destination_.parent_path();
  make_folders(home);
  aside_ = home / fmt::format(".shardkeep-{}.partial", random_id().substr(0, 8));
  claim_folder(aside_);
  if (fs::exists(destination_))
    fs::permissions(aside_, fs::perms::owner_all);  // It may be private.
}

Output::~Output() {
  std::error_code ignored;
  fs::remove_all(aside_, ignored);
}

void Output::require_free() const {
  if (!fs::exists(destination_)) return;
  if (kind_ == Kind::folder ? !fs::is_directory(destination_)
                            : !fs::is_regular_file(destination_)) {
    fail_at(destination_, ErrorKind::misuse, "it exists, and is not a {}",
            kind_ == Kind::folder ? "folder" : "file");
  }
  if (fs::exists(destination_ / "history.json"))
    fail_at(destination_, ErrorKind::misuse, "it is a run");
  const bool empty = kind_ == Kind::folder &&
                     std::ranges::all_of(names_in(destination_), [](const std::string& name) {
                       return name.starts_with(".shardkeep-");
                     });
  if (!force_ && !empty)
    fail_at(destination_, ErrorKind::io, "it exists already; --force replaces it");
}

fs::path Output::add(const std::string& name) {
  fs::path path = aside_ / names_.emplace_back(name);
  if (path.parent_path() != aside_) make_folders(path.parent_path());
  return path;
}

bool Output::has(const std::string& name) const {
  return std::ranges::find(names_, name) != names_.end();
}

void Output::publish() {
  require_free();
  if (kind_ == Kind::file) {
    replace_keeping_mode(aside_ / names_.at(0), destination_);
  } else if (fs::exists(destination_)) {
    for (const auto& name : names_) {
      if (fs::path(name).has_parent_path()) make_folders((destination_ / name).parent_path());
      replace_keeping_mode(aside_ / name, destination_ / name);
    }
    sync_folder(destination_);
  } else {
    sync_folder(aside_);
    rename_path(aside_, destination_);
  }
  sync_folder(destination_.parent_path());
}

ReadBytes bytes_of(const Contents& version, const TensorKey& key) {
  return [&version, key](std::int64_t offset, auto out) { version.read(key, offset, out); };
}

void Copier::copy(const ReadBytes& read, Range bytes, File& file, std::int64_t offset) {
  for (auto at = bytes.begin; at < bytes.end;) {
    const auto size = std::min(std::ssize(chunk_) - at % std::ssize(chunk_), bytes.end - at);
    const auto part = std::span(chunk_).first(size);
    read(at, part);
    file.write(offset + at - bytes.begin, part);
    file.start_writeback(offset + at - bytes.begin, size);
    at += size;
    if (progress_) progress_(done_bytes_ += size, total_bytes_);
  }
}

}  // namespace shardkeep
