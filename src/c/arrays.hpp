// The arrays that a program in C has declared, as the entries of a State.
#pragma once

#include <shardkeep/shardkeep.h>

#include <map>
#include <optional>

#include <shardkeep/error.hpp>
#include <shardkeep/state.hpp>

namespace shardkeep {

class DeclaredArrays {
 public:
  DeclaredArrays() = default;
  DeclaredArrays(const DeclaredArrays&) = delete;
  DeclaredArrays& operator=(const DeclaredArrays&) = delete;

  /// An error of these two comes again from each walk, and so reaches all ranks of a program that
  /// has not looked at it.
  void declare(const char* name, const shardkeep_array* array);
  void describe(const char* name, const char* attribute, const char* text);

  /// For one save or restore.
  [[nodiscard]] const State& state();

 private:
  struct Array {
    shardkeep_array given{};
    Json attributes{};
  };

  void remember_error(const char* name, const std::function<void()>& call);
  void walk(Entries& entries);
  /// How many rows it has, or will have after this restore.
  std::int64_t make_room(Entries& entries, const Slot& slot, const shardkeep_array& array);

  std::map<std::string, std::map<std::string, Array>> components_;
  std::map<std::string, Error> errors_;     // By name.
  std::map<void*, std::int64_t> reserved_;  // Rows, by the address of the pointer.
  /// The rows that each count is to have, for each version that a restore has tried.
  std::map<std::pair<const std::int64_t*, std::string>, std::int64_t> counts_;
  State state_;
  State failing_;
};

}  // namespace shardkeep
