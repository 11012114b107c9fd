#include "job/search.hpp"

#include "formats/detect.hpp"
#include "formats/safetensors.hpp"
#include "store/folder/folder_tier.hpp"
#include "store/s3/remote_run.hpp"

namespace shardkeep {

std::optional<Located> share_version(Comm& comm, std::string_view phase,
                                     const std::function<std::optional<Located>()>& find,
                                     std::string_view fingerprint) {
  using Shared = std::optional<std::pair<std::string, Manifest>>;
  Shared shared = comm.from_root(
      phase,
      [&]() -> Shared {
        auto found = find();
        if (!found) return std::nullopt;
        return std::pair{
            (found->storage->is_remote() ? found->folder : fs::absolute(found->folder)).string(),
            std::move(found->manifest)};
      },
      fingerprint);
  if (!shared) return std::nullopt;
  return Located{shared->first, {}, std::move(shared->second)};
}

Search share_address(Comm& comm, const std::string& text, const S3& s3) {
  const auto parts = comm.from_root("read an address", [&]() -> std::vector<std::string> {
    if (const auto weights = find_safetensors(text)) return {text, "", weights->string()};
    if (is_torch_source(text)) {
      fail_at(text, ErrorKind::unsupported,
              "it needs PyTorch's own readers; make a run of it with `shardkeep import`, and name "
              "that");
    }
    const Address address = Address::parse(text);
    return {address.run.string(), address.selector, ""};
  });
  Search search{.selector = parts[1], .safetensors = parts[2]};
  comm.run_phase("connect to the bucket", [&] { search.run = paths_of_run(parts[0], s3); });
  search.tiers.push_back(std::make_shared<FolderTier>(search.run));
  return search;
}

}  // namespace shardkeep
