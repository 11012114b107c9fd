#include "state/matching.hpp"

#include <algorithm>

#include "base/suggestion.hpp"
#include "base/text.hpp"
#include "catalog/manifest.hpp"
#include "layout/pieces.hpp"

namespace shardkeep {
namespace {

using Kind = Annotation::Kind;

class Matcher {
 public:
  Matcher(const Agreement& state, const VersionInfo& stored, const Selection& selection)
      : state_(state), stored_(stored), load_(selection.load), others_(selection.others) {
    for (const auto& tensor : stored.tensors) {
      stored_keys_.insert(stored_keys_.end(), tensor.key);
      if (!tensor.key.holder.empty()) stored_per_rank_.insert(without_holder(tensor.key));
    }
    for (const auto& [component, values] : stored.values) {
      for (const auto& [name, value] : values) stored_keys_.insert({component, name});
    }
    const auto has = [&](int one) { return stored.find(state.layouts[one].facts.key) != nullptr; };
    for (int tensor = 0; tensor < std::ssize(state.layouts); ++tensor) {
      if (const int twin = state.twin_of(tensor); twin >= 0 && (has(tensor) || has(twin)))
        filled_.insert(twin);
    }
  }

  Matching run() && {
    check_options();
    for (int tensor = 0; tensor < std::ssize(state_.layouts); ++tensor) match_tensor(tensor);
    for (const auto& [kind, key] : state_.annotations) {
      if (kind == Kind::value) match_value(key);
      if (kind == Kind::lazy && !is_stored(key.component)) absent({key.component, "*"});
      if (kind == Kind::skipped) result_.skipped.push_back(key.text());
      if (kind == Kind::optional) tolerated_.insert(key.text());
    }
    for (const TensorKey& key : stored_keys_) match_stored(key);
    for (auto* keys : {&result_.loaded, &result_.skipped, &result_.missing, &result_.unexpected,
                       &result_.started, &result_.dropped}) {
      std::ranges::sort(*keys);
      keys->erase(std::ranges::unique(*keys).begin(), keys->end());
    }
    if (load_.strict) {
      for (const auto& key : result_.missing) {
        if (!tolerated_.contains(key)) problems_.push_back("missing: " + key);
      }
      for (const auto& key : result_.unexpected) {
        if (!tolerated_.contains(key)) problems_.push_back("unexpected: " + key);
      }
    }
    if (!problems_.empty()) {
      fail(ErrorKind::mismatch, "version {} does not fit the state, and nothing was loaded:{}",
           stored_.version, bullets(problems_));
    }
    return {std::move(result_), std::move(sources_)};
  }

 private:
  [[nodiscard]] bool says(Kind kind, const TensorKey& key) const {
    return state_.annotations.contains({kind, key});
  }

  [[nodiscard]] bool is_stored(const std::string& component) const {
    const auto first = stored_keys_.lower_bound({component});
    return first != stored_keys_.end() && first->component == component;
  }

  void check_options() const {
    const auto require_known = [&](const std::string& component) {
      if (says(Kind::component, {component}) || is_stored(component)) return;
      std::vector<std::string> known;
      for (const auto& [kind, key] : state_.annotations) {
        if (kind == Kind::component) known.push_back(key.component);
      }
      fail(ErrorKind::misuse, "neither the state nor the checkpoint has a component named {:?}{}",
           component, suggestion(component, known));
    };
    for (const auto& component : load_.leave_out) require_known(component);
    for (const auto& [component, names] : load_.rename) require_known(component);
  }

  void match_tensor(int tensor) {
    const TensorFacts& facts = state_.layouts[tensor].facts;
    const TensorInfo* theirs = stored_.find(facts.key);
    const TensorInfo* tied =
        facts.tied_to.empty() ? nullptr : stored_.find({facts.key.component, facts.tied_to});
    want(facts.key);
    sources_.push_back(-1);
    if (theirs == nullptr) {
      // Tied weights are loaded under any of their names.
      if (filled_.contains(tensor) || filled_.contains(state_.twin_of(tensor))) {
        result_.loaded.push_back(facts.key.text());
      } else {
        absent(facts.key);
      }
    } else if (theirs->is_json != facts.is_json) {
      mismatched(facts.key, "one side has a tensor and the other a value");
    } else if (theirs->dtype != facts.dtype || theirs->shape != facts.shape) {
      const bool castable = theirs->shape == facts.shape && can_cast(theirs->dtype, facts.dtype);
      mismatched(facts.key, fmt::format("stored as {} {}, and the state has {} {}{}",
                                        dtype_name(theirs->dtype), shape_text(theirs->shape),
                                        dtype_name(facts.dtype), shape_text(facts.shape),
                                        castable ? " (cast would convert it)" : ""));
    } else if (tied != nullptr && tied->shape == theirs->shape && tied->digest != theirs->digest) {
      mismatched(facts.key, "it shares its memory with " + facts.tied_to +
                                ", and they were saved with different contents");
    } else {
      result_.loaded.push_back(without_holder(facts.key).text());
      if (tied == nullptr || state_.twin_of(tensor) < 0) {
        sources_.back() = static_cast<int>(theirs - stored_.tensors.data());
      }
    }
  }

  void match_value(const TensorKey& key) {
    if (key.name.starts_with(hint_prefix)) return;
    want(key);
    if (!stored_keys_.contains(key)) {
      absent(key);
    } else if (key.holder.empty() && stored_.find(key) != nullptr && !is_both(key)) {
      mismatched(key, "stored as a tensor, and the state has a value");
    } else {
      result_.loaded.push_back(without_holder(key).text());
    }
  }

  /// Some ranks have saved a value under this key and others a tensor, and so it is now.
  [[nodiscard]] bool is_both(const TensorKey& key) const {
    const auto values = stored_.values.find(key.component);
    return values != stored_.values.end() && values->second.contains(key.name) &&
           state_.index_of(key) >= 0;
  }

  void want(const TensorKey& key) {
    if (!key.holder.empty()) wanted_per_rank_.insert(without_holder(key));
  }

  void absent(const TensorKey& key) {
    if (!key.holder.empty() && stored_per_rank_.contains(without_holder(key))) {
      resized(key, result_.started, "was not saved");
    } else if (stored_keys_.contains(key)) {
      mismatched(key, "stored as a value, and the state has a tensor");
    } else {
      result_.missing.push_back(without_holder(key).text());
      if (others_ == OtherComponents::carried && !is_stored(key.component)) {
        tolerated_.insert(result_.missing.back());
      }
    }
  }

  void match_stored(const TensorKey& key) {
    if (state_.index_of(key) >= 0 || says(Kind::value, key) || key.name.starts_with(hint_prefix))
      return;
    const TensorKey plain = without_holder(key);
    if (is_left_out(load_, key.component) || is_skipped(load_, key) || says(Kind::skipped, plain) ||
        says(Kind::left_out, {key.component}) ||
        (others_ != OtherComponents::unexpected && !says(Kind::component, {key.component}))) {
      result_.skipped.push_back(plain.text());
    } else if (says(Kind::lazy, {key.component})) {
      result_.loaded.push_back(plain.text());
    } else if (!key.holder.empty() && wanted_per_rank_.contains(plain)) {
      resized(key, result_.dropped, "would be lost");
    } else {
      result_.unexpected.push_back(plain.text());
      if (!says(Kind::component, {key.component}) &&
          std::ranges::count(stored_.provenance.bookkeeping, key.component) > 0)
        tolerated_.insert(plain.text());
    }
  }

  void resized(const TensorKey& key, std::vector<std::string>& list, std::string_view what) {
    if (says(Kind::resizable, without_holder(key))) {
      list.push_back(key.text());
    } else {
      mismatched(key,
                 fmt::format("this per-rank state {}; give it an on_resize or merge policy", what));
    }
  }

  void mismatched(const TensorKey& key, const std::string& how) {
    problems_.push_back(fmt::format("mismatched: {}: {}", key.text(), how));
  }

  const Agreement& state_;
  const VersionInfo& stored_;
  const Load& load_;
  OtherComponents others_;
  std::set<TensorKey> stored_keys_;
  std::set<TensorKey> stored_per_rank_;
  std::set<TensorKey> wanted_per_rank_;
  std::set<int> filled_;             // The first of tied tensors, if any is stored.
  std::set<std::string> tolerated_;  // Missing or unexpected, and no error.
  std::vector<std::string> problems_;
  Restored result_;
  std::vector<int> sources_;
};

}  // namespace

Matching match(const Agreement& state, const VersionInfo& stored, const Selection& selection) {
  Matching matching = Matcher(state, stored, selection).run();
  Restored& result = matching.result;
  result.version = stored.version;
  result.step = stored.step;
  result.epoch = stored.epoch;
  result.saved_ranks = stored.ranks;
  result.config = stored.config;
  result.metrics = stored.metrics;
  result.extra = stored.extra;
  return matching;
}

void add_findings(const Findings& findings, const Load& load, Restored& result) {
  std::vector<std::string> problems;
  std::set<std::string> not_loaded;
  const auto add = [&](const auto& keys, std::vector<std::string>& list, const std::string& word) {
    for (const TensorKey& key : keys) {
      list.push_back(key.text());
      problems.push_back(word + key.text());
      not_loaded.insert(key.text());
    }
    std::ranges::sort(list);
    list.erase(std::ranges::unique(list).begin(), list.end());
  };
  add(findings.missing, result.missing, "missing: ");
  add(findings.unexpected, result.unexpected, "unexpected: ");
  std::erase_if(result.loaded, [&](const std::string& key) { return not_loaded.contains(key); });
  if (load.strict && !problems.empty()) {
    fail(ErrorKind::mismatch, "version {} does not fit the state:{}", result.version,
         bullets(problems));
  }
}

}  // namespace shardkeep
