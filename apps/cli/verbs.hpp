// Each verb returns the program's exit code, or throws.
#pragma once

#include <filesystem>
#include <string>

#include <shardkeep/formats.hpp>

namespace cli {

inline constexpr int exit_fine = 0;
inline constexpr int exit_failed = 1;
inline constexpr int exit_usage = 2;
inline constexpr int exit_absent = 3;

/// What `show` prints.
struct View {
  bool tree = false;
  std::optional<int> depth;
  std::optional<std::string> filter;
};

struct Arguments {
  std::string address;
  std::string second;
  std::vector<std::string> addresses;
  bool json = false;
  bool all = false;
  bool csv = false;
  bool dry_run = false;
  bool force = false;
  double wait_seconds = 30;
  View view;
  shardkeep::Plot plotting;
  shardkeep::Keep keep;
  shardkeep::S3 s3;
  std::string format;
  std::string component;
  bool trust = false;
  std::vector<std::string> mapping;
  shardkeep::Export exporting;
  std::vector<std::string> renames;
  std::string dtype;
  shardkeep::Writer writer = shardkeep::Transfer().writer;

  [[nodiscard]] shardkeep::Run open(const std::filesystem::path& run) const {
    return shardkeep::Run(run, {}, s3);
  }
};

using Verb = int (*)(const Arguments&);

/// Runs the verb that the words name, or prints help or what is wrong.
int run_command_line(int argc, char** argv);

int list(const Arguments& arguments);
int show(const Arguments& arguments);
int diff(const Arguments& arguments);
int verify(const Arguments& arguments);
int doctor(const Arguments& arguments);
int stats(const Arguments& arguments);
int plot(const Arguments& arguments);
int switch_to(const Arguments& arguments);
int snapshot(const Arguments& arguments);
int prune(const Arguments& arguments);
int push(const Arguments& arguments);
int pull(const Arguments& arguments);
int import_from(const Arguments& arguments);
int export_to(const Arguments& arguments);
int stop(const Arguments& arguments);
int save_now(const Arguments& arguments);
int local_list(const Arguments& arguments);
int local_free(const Arguments& arguments);
int local_commit(const Arguments& arguments);

/// The folder that an address names, which must be a run and not one of its versions.
[[nodiscard]] std::filesystem::path whole_run(const std::string& address);

/// Prints the exception being handled, if `speak`, and returns its exit code.
int report_failure(bool speak);

}  // namespace cli
