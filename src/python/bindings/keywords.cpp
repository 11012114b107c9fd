#include "keywords.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <set>

#include "base/suggestion.hpp"
#include "catalog/provenance.hpp"

namespace shardkeep::python {
namespace {

template <class Enum>
Enum choice_of(const std::string& word, std::initializer_list<std::string_view> words) {
  const auto* const found = std::ranges::find(words, word);
  if (found != words.end()) return static_cast<Enum>(found - words.begin());
  std::string all;
  for (const auto one : words) all.append(all.empty() ? "" : ", ").append(one);
  throw Error(ErrorKind::misuse, "'" + word + "' should be one of: " + all);
}

class Keywords {
 public:
  explicit Keywords(const nb::dict& given) : given_(given) {}

  /// Nothing if it is not given, or is None.
  template <class T>
  std::optional<T> get(const char* name) {
    known_.insert(name);
    if (!given_.contains(name) || given_[name].is_none()) return std::nullopt;
    T value;
    if (nb::try_cast(given_[name], value)) return value;
    throw Error(ErrorKind::misuse,
                std::string(name) + " cannot be " + nb::repr(given_[name]).c_str());
  }

  template <class T>
  void take(const char* name, T& field) {
    if (auto value = get<T>(name)) field = std::move(*value);
  }

  void take(const char* name, S3& s3) {
    const auto given = get<nb::dict>(name);
    if (!given) return;
    Keywords words(*given);
    words.take("endpoint", s3.endpoint);
    words.take("region", s3.region);
    words.take("credentials_file", s3.credentials_file);
    words.take("profile", s3.profile);
    words.take("instance_metadata", s3.instance_metadata);
    words.take("virtual_host", s3.virtual_host);
    words.take("connections", s3.connections);
    words.take("attempts", s3.attempts);
    words.take("timeout_seconds", s3.timeout_seconds);
    words.finish();
  }

  void take(Transfer& transfer, Logging& log) {
    take("budget_bytes", transfer.budget_bytes);
    take("block_bytes", transfer.block_bytes);
    take("hints", transfer.hints);
    take("timeout_seconds", transfer.timeout_seconds);
    take("read_back_all", transfer.read_back_all);
    if (const auto word = get<std::string>("writer"))
      transfer.writer = choice_of<Writer>(*word, {"collective", "direct"});
    take("log_all_ranks", log.all_ranks);
    if (const auto word = get<std::string>("log_level"))
      log.level = choice_of<LogLevel>(*word, {"debug", "info", "warning", "error", "off"});
  }

  void take(Load& load) {
    take("strict", load.strict);
    take("leave_out", load.leave_out);
    take("skip", load.skip);
    take("cast", load.cast);
    take("lowest_rank", load.lowest_rank);
    using Renames = std::map<std::string, std::vector<std::pair<std::string, std::string>>>;
    for (const auto& [component, pairs] : get<Renames>("rename").value_or(Renames())) {
      std::vector<NameRule> rules;
      rules.reserve(pairs.size());
      for (const auto& [own, stored] : pairs) rules.push_back({own, stored});
      load.rename[component] = Names(rules);
    }
  }

  /// `convert` makes the Python function's arguments from the hook's.
  template <class Hook, class Convert>
  void take_hook(const char* name, Hook& hook, Convert convert) {
    const auto function = get<nb::callable>(name);
    if (!function) return;
    hook = [convert, callback = Callback(*function)](const auto&... given) {
      callback([&](const nb::object& call) { call(convert(given)...); });
    };
  }

  void finish() const {
    for (const auto [key, value] : given_) {
      const std::string name = nb::str(key).c_str();
      if (known_.contains(name)) continue;
      throw Error(ErrorKind::misuse, "there is no keyword " + name + " here" +
                                         suggestion(name, {known_.begin(), known_.end()}));
    }
  }

 private:
  const nb::dict& given_;
  std::set<std::string> known_;
};

void take_policies(Keywords& words, Options& options) {
  words.take("every_steps", options.every.steps);
  words.take("every_seconds", options.every.seconds);
  words.take("every_minutes", options.every.minutes);
  words.take("snapshot_epochs", options.every.snapshot_epochs);
  words.take("mtbf_seconds", options.every.mtbf_seconds);
  words.take("keep_last", options.keep.last);
  words.take("keep_every_steps", options.keep.every_steps);
  words.take("keep_younger_than_seconds", options.keep.younger_than_seconds);
  if (const auto best = words.get<std::tuple<int, std::string, std::string>>("keep_best")) {
    const auto& [count, metric, goal] = *best;
    options.keep.best = {count, metric, choice_of<Goal>(goal, {"min", "max"})};
  }
  words.take("stop_on_signal", options.stop.on_signal);
  words.take("stop_signals", options.stop.signals);
  words.take("stop_on_clock", options.stop.on_clock);
  words.take("end_time_seconds", options.stop.end_time_seconds);
  words.take("stop_margin_seconds", options.stop.margin_seconds);
}

void take_functions(Keywords& words, Options& options) {
  const auto as_is = [](auto number) { return number; };
  Hooks& hooks = options.hooks;
  words.take_hook("on_save_start", hooks.on_save_start, as_is);
  words.take_hook("on_commit", hooks.on_commit, as_is);
  words.take_hook("on_saved", hooks.on_saved, [](const Saved& saved) { return to_python(saved); });
  words.take_hook("on_failure", hooks.on_failure,
                  [](const Error& error) { return to_python(error); });
  words.take_hook("on_restore_start", hooks.on_restore_start, as_is);
  words.take_hook("on_restore_end", hooks.on_restore_end,
                  [](const std::optional<Restored>& restored) { return described(restored); });
  for (const auto& provider :
       words.get<std::vector<nb::callable>>("metadata").value_or(std::vector<nb::callable>())) {
    options.metadata.emplace_back([callback = Callback(provider)] {
      return callback([](const nb::object& call) { return to_json(call()); });
    });
  }
}

}  // namespace

Options options_from(const nb::dict& given) {
  Keywords words(given);
  Options options;
  take_policies(words, options);
  take_functions(words, options);
  if (const auto fields = words.get<nb::dict>("provenance"))
    options.provenance = parse_provenance(to_json(*fields));
  words.take("plots", options.plots);
  words.take("save_without_restore", options.save_without_restore);
  words.take("carry_components", options.carry_components);
  words.take("background_in_step", options.background.in_step);
  words.take("overlap", options.background.overlap);
  words.take("staging_cap_bytes", options.background.staging_cap_bytes);
  words.take("incremental", options.incremental.enabled);
  words.take("full_every", options.incremental.full_every);
  words.take("always_check_replicas", options.always_check_replicas);
  words.take("lock_wait_seconds", options.lock_wait_seconds);
  words.take("lease_seconds", options.lease_seconds);
  words.take("local_dir", options.local.dir);
  words.take("local_every_steps", options.local.every_steps);
  words.take("local_copies", options.local.copies);
  words.take(options.transfer, options.log);
  words.take("save_to", options.save_to.address);
  words.take("save_to_s3", options.save_to.s3);
  words.take("save_to_wait_seconds", options.save_to.wait_seconds);
  words.take("save_to_part_bytes", options.save_to.part_bytes);
  words.take("load_from", options.load_from.address);
  words.take("load_from_s3", options.load_from.s3);
  words.finish();
  return options;
}

ReaderOptions reader_options_from(const nb::dict& given) {
  Keywords words(given);
  ReaderOptions options;
  words.take(options.transfer, options.log);
  words.take("s3", options.s3);
  words.finish();
  return options;
}

Load load_from(const nb::dict& given) {
  Keywords words(given);
  Load load;
  words.take(load);
  words.finish();
  return load;
}

WarmStart warm_start_from(const nb::dict& given) {
  Keywords words(given);
  WarmStart start;
  words.take("address", start.address);
  if (const auto word = words.get<std::string>("scope"))
    start.scope = choice_of<Scope>(*word, {"model", "model_and_scheduler", "everything"});
  words.take(start.load);
  words.take("s3", start.s3);
  words.finish();
  return start;
}

}  // namespace shardkeep::python
