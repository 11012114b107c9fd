#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shardkeep {

/// Two spellings of a name. `{field}` matches text without `.` or `/`, and one `*` matches any.
/// Both sides must have the same fields.
struct NameRule {
  std::string own;     ///< In the program: `{side}_operators.{idx}.{param}`
  std::string stored;  ///< In the files: `relations/{idx}/operator/{side}/{param}`
};

enum class Unmatched { keep, refuse };

/// A two-way mapping of names. The first rule that matches counts. Nothing here is collective.
class Names {
 public:
  Names() = default;
  explicit Names(std::vector<NameRule> rules, Unmatched unmatched = Unmatched::keep);

  [[nodiscard]] std::string to_stored(std::string_view own) const;
  [[nodiscard]] std::string to_own(std::string_view stored) const;

 private:
  std::vector<NameRule> rules_;
  Unmatched unmatched_ = Unmatched::keep;
};

}  // namespace shardkeep
