// What all Catch2 tests share.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "support/sample.hpp"

namespace test {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

/// Requires an Error of this kind whose message has each of the `words`, and returns it.
template <class Action>
sk::Error require_error(sk::ErrorKind kind, const std::vector<std::string>& words, Action action) {
  try {
    action();
  } catch (const sk::Error& error) {
    INFO(error.what());
    REQUIRE(error.kind() == kind);
    for (const auto& word : words) REQUIRE_THAT(error.what(), ContainsSubstring(word));
    return error;
  }
  FAIL("no error was thrown");
  std::abort();
}

/// A folder of one process, removed at the end.
class TempFolder {
 public:
  TempFolder() {
    std::string name = fs::temp_directory_path() / "shardkeep-test-XXXXXX";
    REQUIRE(mkdtemp(name.data()) != nullptr);
    path_ = name;
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

inline std::string text_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  REQUIRE(file.is_open());
  return {std::istreambuf_iterator<char>(file), {}};
}

inline void put(const fs::path& path, const std::string& text) {
  std::ofstream(path, std::ios::binary) << text;
}

inline void flip_bit(const fs::path& path, std::int64_t offset, int bit = 0) {
  std::fstream file(path, std::ios::binary | std::ios::in | std::ios::out);
  const int byte = file.seekg(offset).get();
  REQUIRE(file.seekp(offset).put(static_cast<char>(byte ^ (1 << bit))).good());
}

/// What this process has read (`rchar:`) or written (`wchar:`) so far.
inline std::int64_t bytes_counted(const std::string& label) {
  const std::string all = text_of("/proc/self/io");
  return std::stoll(all.substr(all.find(label) + label.size()));
}

using Versions = std::vector<sk::Version>;

inline Versions versions_in(const fs::path& run) {
  Versions versions;
  for (const auto& listing : sk::Run(run).list()) {
    if (listing.snapshot.empty()) versions.push_back(listing.version);
  }
  return versions;
}

}  // namespace test
