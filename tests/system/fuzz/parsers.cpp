// libFuzzer targets for the parsers of our own. FUZZ_TARGET chooses one. What they accept
// must survive being written and read again.

#include <array>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "catalog/catalog.hpp"
#include "catalog/stats.hpp"
#include "targets.hpp"

namespace shardkeep {

std::string resealed(const std::string& text) {
  const std::string rest = text.substr(text.find('\n') + 1);
  return fmt::format("{{\"checksum\":\"{}\",\n{}", to_hex(checksum(rest)), rest);
}

namespace {

void fuzz_manifest(const std::string& text) {
  const Manifest manifest = parse_manifest(text.size() % 16 == 0 ? text : resealed(text));
  (void)listing_of(manifest);
  for (const auto& [name, file] : manifest.files) require_that(name.find('/') == std::string::npos);
  const std::string written = manifest_text(manifest);
  require_that(manifest_text(parse_manifest(written)) == written);
}

void fuzz_history(const std::string& text) {
  const History history = parse_history(resealed(text));
  require_that(parse_history(history_text(history)) == history);
}

/// `stats.jsonl` and `latest`.
void fuzz_derived(const std::string& text) {
  static const RunPaths paths(fs::current_path());
  std::ofstream(paths.stats(), std::ios::binary) << text;
  std::ofstream(paths.latest(), std::ios::binary) << text;
  (void)read_latest(paths);
  for (const Json& line : parse_stats(stats_up_to(paths, 3, {}))) (void)flatten(line.at("metrics"));
}

/// Escapes, patterns, name rules and addresses, from three lines.
void fuzz_names(const std::string& text) {
  require_that(unescape(escape_file_name(text)) == text);
  require_that(printable(text).find('\x1b') == std::string::npos);
  std::array<std::string, 3> lines;
  std::istringstream in(text);
  for (auto& line : lines) {
    std::getline(in, line);
    line = line.substr(0, 24);
    require_that(unescape(dataset_paths({{"", line}, {"", lines[0]}})[0]) == line);
  }
  (void)matches(lines[0], lines[2]);
  (void)Address::parse(lines[2]);
  const Names names({{lines[0], lines[1]}});
  (void)names.to_own(names.to_stored(lines[2]));
}

}  // namespace
}  // namespace shardkeep

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace shardkeep;
  static const auto target = std::map<std::string, void (*)(const std::string&)>{
      {"manifest", fuzz_manifest}, {"history", fuzz_history},         {"derived", fuzz_derived},
      {"names", fuzz_names},       {"safetensors", fuzz_safetensors}, {"pbg", fuzz_pbg},
      {"slot", fuzz_slot}}.at(secure_getenv("FUZZ_TARGET"));
  try {
    target({data, data + size});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
