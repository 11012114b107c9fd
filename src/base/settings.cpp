#include "base/settings.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include <mutex>
#include <sstream>

#define TOML_HEADER_ONLY 1
#include <toml++/toml.h>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/suggestion.hpp"

namespace shardkeep {
namespace {

constexpr std::int64_t max_settings_bytes = 1 << 20;
constexpr std::string_view variable_prefix = "SHARDKEEP_";

const std::vector<std::string>& setting_keys() {
  static const std::vector<std::string> keys{
      "writer",          "read_back_all",     "hints",         "local_dir",    "log_level",
      "timeout_seconds", "lock_wait_seconds", "lease_seconds", "log_all_ranks"};
  return keys;
}

std::string toml_text(const toml::node& value) {
  std::ostringstream text;
  text << toml::toml_formatter(value, toml::format_flags::allow_unicode_strings);
  return text.str();
}

template <class T>
T setting_as(const toml::node& value, std::string_view key, std::string_view wanted) {
  const auto typed = std::is_same_v<T, double> ? value.value<T>() : value.value_exact<T>();
  if (!typed) fail(ErrorKind::misuse, "{} must be {}, and is {}", key, wanted, toml_text(value));
  return *typed;
}

template <class Enum>
Enum setting_among(const toml::node& value, std::string_view key,
                   const std::vector<std::string>& words) {
  const std::string wanted = fmt::format("one of {}", fmt::join(words, ", "));
  const auto word = setting_as<std::string>(value, key, wanted);
  const auto found = std::ranges::find(words, word);
  if (found != words.end()) return static_cast<Enum>(found - words.begin());
  fail(ErrorKind::misuse, "{} must be {}, and is {:?}{}", key, wanted, word,
       suggestion(word, words));
}

void take_hints(const toml::node& value, const std::string& source, Settings& settings) {
  if (!value.is_table())
    fail(ErrorKind::misuse,
         R"(hints must be a table, as in {{striping_factor = 8, cb_nodes = 4}})");
  for (const auto& [name, hint] : *value.as_table()) {
    const std::string key(name.str());
    if (std::ranges::count(setting_keys(), key) > 0)
      fail(ErrorKind::misuse, "{} is no hint; put it above the line [hints]", key);
    if (!hint.is_string() && !hint.is_integer() && !hint.is_boolean())
      fail(ErrorKind::misuse, "the hint {} must be text, an integer, true or false", key);
    const std::string& text = settings.hints[key] =
        hint.is_integer() ? std::to_string(**hint.as_integer())
                          : hint.value_exact<std::string>().value_or(toml_text(hint));
    settings.origins["hints." + key] = fmt::format("{:?}, from {}", text, source);
  }
}

void take_setting(const std::string& key, const toml::node& value, const std::string& source,
                  Settings& settings) {
  detail::Defaults& defaults = settings.defaults;
  const auto flag = [&] { return setting_as<bool>(value, key, "true or false"); };
  const auto seconds = [&](double least, double most) {
    const std::string wanted = fmt::format("a number from {} to {}", least, most);
    const auto number = setting_as<double>(value, key, wanted);
    if (number >= least && number <= most) return number;
    fail(ErrorKind::misuse, "{} must be {}, and is {}", key, wanted, number);
  };
  constexpr double forever = std::numeric_limits<double>::infinity();
  if (key == "hints") return take_hints(value, source, settings);
  if (key == "writer") {
    defaults.writer = setting_among<Writer>(value, key, {"collective", "direct"});
  } else if (key == "log_level") {
    defaults.log_level =
        setting_among<LogLevel>(value, key, {"debug", "info", "warning", "error", "off"});
  } else if (key == "read_back_all") {
    defaults.read_back_all = flag();
  } else if (key == "log_all_ranks") {
    defaults.log_all_ranks = flag();
  } else if (key == "local_dir") {
    defaults.local_dir = setting_as<std::string>(value, key, "text in quotes");
    if (!defaults.local_dir.empty() && defaults.local_dir[0] != '/')
      fail(ErrorKind::misuse, "local_dir must be an absolute path, and is {}", toml_text(value));
  } else if (key == "timeout_seconds") {
    defaults.timeout_seconds = seconds(1, forever);
  } else if (key == "lock_wait_seconds") {
    defaults.lock_wait_seconds = seconds(0, forever);
  } else if (key == "lease_seconds") {
    defaults.lease_seconds = seconds(1, 86'400);
  } else {
    fail(ErrorKind::misuse, "there is no setting {:?}{}", key, suggestion(key, setting_keys()));
  }
  settings.origins[key] = fmt::format("{}, from {}", toml_text(value), source);
}

toml::table parse_toml(std::string_view text) try {
  return toml::parse(text);
} catch (const toml::parse_error& error) {
  fail(ErrorKind::misuse, "it is not TOML in UTF-8, at line {}: {}", error.source().begin.line,
       error.description());
}

void take_file(const fs::path& path, Settings& settings) {
  at_site({.path = path.string()}, [&] {
    const auto text = read_file(path, max_settings_bytes);
    if (!text) fail(ErrorKind::misuse, "there is no such file");
    const toml::table table = parse_toml(*text);
    for (const auto& [key, value] : table)
      take_setting(std::string(key.str()), value, path.string(), settings);
  });
}

void take_file_if_there(const fs::path& path, Settings& settings) {
  if (std::error_code unreachable; fs::exists(path, unreachable)) take_file(path, settings);
}

void take_variable(const std::string& name, const std::string& text, Settings& settings) {
  std::string key = name.substr(variable_prefix.size());
  std::ranges::transform(key, key.begin(), [](unsigned char one) { return std::tolower(one); });
  if (std::ranges::count(setting_keys(), key) == 0) {
    // The scripts and the launcher have variables with this prefix too.
    std::string meant = suggestion(key, setting_keys());
    if (meant.empty()) return;
    fail(ErrorKind::misuse, "the variable {} is no setting{}", name, meant);
  }
  const std::string source = "the variable " + name;
  at_site({.path = name}, [&] {
    if (key == "writer" || key == "log_level" || key == "local_dir")
      return take_setting(key, toml::value<std::string>(text), source, settings);
    take_setting(key, parse_toml("value = " + text).at("value"), source, settings);
  });
}

std::string variable_or(const char* name, std::string otherwise) {
  const char* value = secure_getenv(name);
  return value == nullptr || *value == '\0' ? std::move(otherwise) : value;
}

void take_all(Settings& settings) {
  if (const std::string named = variable_or("SHARDKEEP_SITE_FILE", ""); !named.empty()) {
    take_file(named, settings);
  } else {
    take_file_if_there("/etc/shardkeep/settings.toml", settings);
  }
  const fs::path folder = variable_or("XDG_CONFIG_HOME", variable_or("HOME", "") + "/.config");
  take_file_if_there(folder / "shardkeep/settings.toml", settings);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view both = *entry;
    const auto equals = both.find('=');
    if (both.starts_with(variable_prefix) && equals < both.size() - 1)
      take_variable(std::string(both.substr(0, equals)), &both[equals + 1], settings);
  }
}

}  // namespace

Settings settings() {
  // Neither is destroyed, since a save may end while the process does.
  static auto& mutex = *new std::mutex;
  static auto& known = *new std::optional<Settings>;
  const std::scoped_lock lock(mutex);
  if (known && !known->error) return *known;
  Settings& read = known.emplace();
  try {
    take_all(read);
  } catch (...) {
    const Error error = current_error();
    read.error.emplace(ErrorKind::misuse, "a setting is wrong: " + error.cause(), error.site());
  }
  return read;
}

void require_sound_settings() {
  if (const auto error = settings().error) throw Error(*error);
}

detail::Defaults detail::defaults() { return settings().defaults; }

}  // namespace shardkeep
