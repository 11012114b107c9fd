#pragma once

#include <fmt/format.h>

#include <filesystem>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include <shardkeep/error.hpp>

namespace shardkeep {

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> cause, Args&&... args) {
  throw Error(kind, fmt::format(cause, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void fail_at(const std::filesystem::path& path, ErrorKind kind,
                          fmt::format_string<Args...> cause, Args&&... args) {
  throw Error(kind, fmt::format(cause, std::forward<Args>(args)...), {.path = path.string()});
}

/// Whether the error is that of a system call which has failed with this `errno`.
[[nodiscard]] inline bool is_caused_by(const Error& error, int code) {
  return error.cause().ends_with(std::generic_category().message(code));
}

/// The exception being handled, as an Error whose empty site fields are taken from `site`.
[[nodiscard]] Error current_error(const ErrorSite& site = {});

/// Runs `work`, and fills the gaps in the site of what it throws.
template <class Work>
decltype(auto) at_site(const ErrorSite& site, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (...) {
    throw current_error(site);
  }
}

/// Keeps the first failure of a rank that must go on taking part in collective work.
class FirstError {
 public:
  /// Runs `work` unless something has failed already. `site` is called only on a failure.
  template <class Work, class Site>
  void attempt(Work&& work, Site site) {
    if (error_) return;
    try {
      std::forward<Work>(work)();
    } catch (...) {
      error_ = current_error(site());
    }
  }
  template <class Work>
  void attempt(Work&& work) {
    attempt(std::forward<Work>(work), [] { return ErrorSite{}; });
  }

  /// Keeps the exception being handled, unless something has failed already.
  void keep_current(const ErrorSite& site = {}) {
    if (!error_) error_ = current_error(site);
  }

  [[nodiscard]] const std::optional<Error>& get() const { return error_; }

 private:
  std::optional<Error> error_;
};

}  // namespace shardkeep
