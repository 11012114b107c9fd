#include "base/secrets.hpp"

#include <algorithm>
#include <vector>

namespace shardkeep {
namespace {

constexpr std::string_view redacted = "<redacted>";
constexpr std::string_view blanks = " \t\r\n;";
constexpr auto nowhere = std::string_view::npos;

using NameWords = std::vector<std::string>;

bool is_lower(char letter) { return letter >= 'a' && letter <= 'z'; }
bool is_upper(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_in_key(char letter) {
  return is_lower(letter) || is_upper(letter) || is_digit(letter) ||
         std::string_view("_-+=/.:").find(letter) != nowhere;
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// Adds the words of `hub_token`, `hubToken` or `--HUB-TOKEN`, in lower case.
NameWords with_words_of(std::string_view name, NameWords words = {}) {
  for (char before = ' '; const char letter : name) {
    if (is_lower(letter) || is_upper(letter)) {
      if (!(is_upper(before) || (is_lower(before) && is_lower(letter)))) words.emplace_back();
      words.back() += is_upper(letter) ? static_cast<char>(letter - 'A' + 'a') : letter;
    }
    before = letter;
  }
  return words;
}

/// Whether the name alone says that its value is a credential.
bool names_secret(const NameWords& words) {
  auto end = words.size();
  if (end > 2 && words[end - 2] == "key" && words[end - 1] == "id") --end;
  if (end == 0) return false;
  std::string_view last = words[end - 1];
  for (const std::string_view ending :
       {"password", "passwd", "passphrase", "secret", "credential", "apikey", "apitoken",
        "accesskey", "secretkey", "authtoken", "accesstoken", "authorization", "cookie"}) {
    if (last.ends_with(ending) ||
        (last.ends_with('s') && last.substr(0, last.size() - 1) == ending))
      return true;
  }
  if (end > 1 && is_one_of(last, {"pass", "pwd"}))
    return is_one_of(words[end - 2], {"admin", "database", "db", "ftp", "mysql", "proxy", "redis",
                                      "smtp", "sql", "user"});
  if (last.ends_with('s')) last.remove_suffix(1);
  return end > 1 && is_one_of(last, {"token", "key"}) &&
         is_one_of(words[end - 2],
                   {"access",  "account", "anthropic", "api",     "auth",        "aws",
                    "azure",   "bearer",  "comet",     "github",  "gitlab",      "encryption",
                    "hf",      "hub",     "license",   "mlflow",  "huggingface", "neptune",
                    "oauth",   "openai",  "private",   "refresh", "sas",         "secret",
                    "session", "slack",   "wandb",     "bot",     "tracking"});
}

/// A token may be one of a tokenizer, and a key one of a dict, so there the value must tell.
bool is_secret(const NameWords& words, std::string_view value) {
  if (value.empty()) return false;
  if (names_secret(words)) return true;
  if (!std::ranges::all_of(value, is_in_key)) return false;
  if (words == NameWords{"pwd"}) return !value.starts_with('/');
  if (std::ranges::count(words, "webhook") > 0) return value.starts_with("http");
  // As in `hf_token_write`, and unlike `api_key_file`.
  if (words.size() > 2 && names_secret({words.begin(), words.end() - 1}) &&
      is_one_of(words.back(),
                {"backup", "dev", "new", "old", "prod", "read", "test", "value", "write"}))
    return true;
  const bool is_random = value.size() >= 20 && std::ranges::any_of(value, is_digit);
  for (const std::string_view start : {"hf_", "sk-", "ghp_", "github_pat_", "glpat-", "xoxb-"}) {
    if (value.starts_with(start) && value.size() >= 26 && value.find_first_of("/.") == nowhere &&
        value.find_first_of("_-", value.size() - 16) == nowhere)
      return true;
  }
  if (words.empty()) return false;
  if (is_one_of(words.back(), {"key", "auth", "pass", "pwd"}))
    return is_random && value.find_first_of("/.") == nowhere;
  if (words.back() != "token") return false;
  if (words.size() == 1) return true;
  return value.size() >= 12 &&
         !is_one_of(words[words.size() - 2], {"bos", "cls", "end", "eos", "mask", "pad", "sep",
                                              "special", "start", "stop", "unk"});
}

/// `rest` is what follows `scheme://`, to the end of the address.
std::string address_without_credentials(std::string_view scheme, std::string_view rest) {
  std::string shown;
  const auto host_end = std::min(rest.find_first_of("/?#"), rest.size());
  auto at = rest.substr(0, host_end).rfind('@');
  // A password may have slashes. Then what follows the colon is no port.
  if (const auto colon = rest.find(':');
      at == nowhere && colon < host_end && !rest.starts_with('[') &&
      !std::ranges::all_of(rest.substr(colon + 1, host_end - colon - 1), is_digit)) {
    at = rest.find('@');
  }
  // Over HTTP a token can stand in for the user's name.
  if (at != nowhere && !rest.substr(at).starts_with("@sha256:") &&
      (rest.find(':') < at || scheme.ends_with("http") || scheme.ends_with("https"))) {
    shown = redacted;
    rest.remove_prefix(at);
  }
  for (auto start = rest.find('?'); start != nowhere; start = rest.find('&')) {
    const auto equals = rest.find('=', start);
    if (equals == nowhere) break;
    const NameWords words = with_words_of(rest.substr(start, equals - start));
    const auto end = std::min(rest.find('&', equals), rest.size());
    const bool hides =
        names_secret(words) ||
        (!words.empty() && is_one_of(words.back(), {"token", "key", "sig", "signature"}));
    shown.append(rest.substr(0, hides ? equals + 1 : end)).append(hides ? redacted : "");
    rest.remove_prefix(end);
  }
  return shown.append(rest);
}

/// One word of a command line. `option` is the name of the word before, if that was an option.
std::string word_without_secrets(std::string_view word, NameWords& option) {
  const auto equals = word.find('=');
  const NameWords before = std::exchange(option, {});
  if (word.starts_with("--") && equals == nowhere) {
    option = with_words_of(word);
  } else if (word == "Bearer") {
    option = {"bearer", "token"};
  } else if (!word.starts_with("--") && is_secret(before, word)) {
    return std::string(redacted);
  } else if (equals != nowhere && std::ranges::all_of(word.substr(0, equals), is_in_key) &&
             is_secret(with_words_of(word.substr(0, equals)), word.substr(equals + 1))) {
    return std::string(word.substr(0, equals + 1)).append(redacted);
  }
  return std::string(word);
}

std::string text_without_secrets(std::string_view text, NameWords& option) {
  std::string shown;
  while (!text.empty()) {
    const auto end = std::min(text.find_first_of(blanks), text.size());
    if (end > 0) shown += word_without_secrets(text.substr(0, end), option);
    shown += text.substr(end, 1);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return without_credentials(shown);
}

/// The value in `["api_key", ...]` or `{"name": "api_key", "value": ...}`, and its name.
std::pair<Json*, std::string> named_part_of(Json& value) {
  if (value.is_array() && value.size() == 2 && value[0].is_string()) {
    const auto& name = value[0].get_ref<const std::string&>();
    if (!name.starts_with('-') && name.find_first_of(" =:") == nowhere) return {&value[1], name};
  }
  if (value.is_object() && value.contains("value") && value.value("name", Json()).is_string())
    return {&value["value"], value["name"]};
  return {};
}

void remove_secrets(Json& value, const NameWords& words, NameWords& option, bool is_inside);

/// A text may be JSON itself.
std::string string_without_secrets(const std::string& text, NameWords& option) {
  constexpr int most_brackets = 100;  // It bounds the depth.
  if (text.starts_with('{') &&
      std::ranges::count(text, '{') + std::ranges::count(text, '[') < most_brackets) {
    if (const Json given = Json::parse(text, nullptr, false); given.is_object()) {
      Json clean = given;
      remove_secrets(clean, {}, option, false);
      return clean == given ? text : clean.dump();
    }
  }
  return text_without_secrets(text, option);
}

/// `is_inside` says that an object above has a credential's name.
void remove_secrets(Json& value, const NameWords& words, NameWords& option, bool is_inside) {
  NameWords none;
  if (const auto [part, name] = named_part_of(value); part != nullptr) {
    // A list of two words is no pair, so a short word is no credential here.
    if (!part->is_string() || part->get_ref<const std::string&>().find_first_not_of(
                                  "abcdefghijklmnopqrstuvwxyz_") != nowhere)
      remove_secrets(*part, with_words_of(name), none, false);
  }
  if (value.is_object()) {
    is_inside = is_inside || names_secret(words);
    Json clean = Json::object();
    for (auto item = value.begin(); item != value.end(); ++item) {
      NameWords name = with_words_of(item.key());
      // `token` alone says enough. For `key`, the object's name tells more.
      if (name == NameWords{"key"} && !words.empty()) name.insert(name.begin(), words.back());
      none.clear();
      remove_secrets(item.value(), name, none, is_inside);
      clean[without_credentials(item.key())] = std::move(item.value());
    }
    value = std::move(clean);
  } else if (value.is_array()) {
    for (Json& item : value) remove_secrets(item, words, option, is_inside);
  } else if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    const bool hides = (is_inside && !text.empty()) || is_secret(words, text);
    value = hides ? std::string(redacted) : string_without_secrets(text, option);
  } else if (value.is_binary() ? is_inside || names_secret(words)
                               : value.is_number_integer() && value >= 1000 && !words.empty() &&
                                     words.back() == "password") {
    value = redacted;
  }
}

}  // namespace

std::string without_credentials(std::string_view text) {
  std::string shown;
  // A path has only one slash after its `s3:`.
  for (auto colon = text.find(":/"); colon != nowhere; colon = text.find(":/")) {
    const auto start = colon + (text.substr(colon).starts_with("://") ? 3 : 2);
    const bool is_address = start == colon + 3 || text.substr(0, colon).ends_with("s3");
    const auto end =
        is_address ? std::min(text.find_first_of(" \t\r\n\"", start), text.size()) : start;
    shown += text.substr(0, start);
    shown += address_without_credentials(text.substr(0, colon), text.substr(start, end - start));
    text.remove_prefix(end);
  }
  return shown.append(text);
}

Json without_secrets(const Json& config) {
  Json result = config;
  NameWords option;
  remove_secrets(result, {}, option, false);
  return result;
}

}  // namespace shardkeep
