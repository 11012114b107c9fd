// Turns a live State into this rank's declarations. Nothing here is collective.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <shardkeep/state.hpp>

#include "device/device.hpp"
#include "state/aliases.hpp"
#include "state/declared.hpp"
#include "state/lazy.hpp"
#include "state/selection.hpp"

namespace shardkeep {

/// Something about a rank's state that only has a meaning together with the other ranks'
/// annotations.
struct Annotation {
  enum class Kind : std::uint8_t {
    component,        ///< The state has this component.
    left_out,         ///< It has this component, and does not load it.
    lazy,             ///< It has this component, which refers to whatever is stored of it.
    value,            ///< It wants this value.
    skipped,          ///< It has this key, and was told not to load it.
    resizable,        ///< This per-rank state may gain and lose ranks.
    optional,         ///< It may lack this key, and so may the checkpoint.
    takes_unclaimed,  ///< It would take names of this component that no rank declares.
    stream,           ///< The key's holder is a digest of this random stream, and then its own.
    takes_streams,    ///< It would like to know those.
    pattern,          ///< It was given this pattern for a placement or attributes,
    matched_pattern,  ///< and a name matched it.
  };

  Kind kind = Kind::component;
  TensorKey key;

  auto operator<=>(const Annotation&) const = default;
  static auto fields(auto& self) { return std::tie(self.kind, self.key); }
};

/// A value that is not per rank. It becomes text only once training has gone on.
struct DeclaredValue {
  TensorKey key;
  Json json;
  std::int64_t text_bytes = 0;
  bool buffer = false;  ///< This and what follows are as in its `Slot`.
  bool may_differ = false;
  int precedence = 0;
};

/// Tells whether a tensor has changed since the walk.
struct Revision {
  TensorKey key;
  std::function<std::int64_t()> current;
  std::int64_t captured = 0;
  std::function<std::shared_ptr<void>()> lock_memory{};
};

/// What objects found when they loaded their own state.
struct Findings {
  std::vector<TensorKey> missing;
  std::vector<TensorKey> unexpected;
  std::vector<std::string> notes{};  ///< For this rank's log.
  bool is_as_saved = false;          ///< As in `OtherRanks`. It is set before the actions run.
};

/// What a restore's first walk has shown of the other ranks. Both lists are sorted by component.
struct OtherRanks {
  bool needs_second_walk = false;  ///< It is the same on all ranks.
  bool is_as_saved = false;  ///< What the ranks declare, they hold just as they did at the save.
  std::vector<TensorKey> unclaimed;  ///< Stored keys that are this rank's to take, if it will.
  std::vector<TensorKey> streams;    ///< The keys of all `stream` annotations, in order.
};

/// How a component's names meet those of weights that another program has saved.
struct ForeignNames {
  std::map<std::string, std::string> stored;  ///< By our name, where the two differ.
  /// Names that one side may lack, also in a strict restore. They are still reported.
  std::vector<std::string> optional;
  bool cast = false;  ///< As `Load::cast`.
};

struct Walked {
  std::vector<Declared> tensors;      ///< Sorted by key. Per-rank values are among them.
  std::vector<DeclaredValue> values;  ///< For a save.
  std::vector<Revision> revisions;    ///< For a save.
  std::vector<Annotation> annotations;
  /// For a restore: what to do, in order, once every tensor has arrived.
  std::vector<std::function<void()>> actions;
  /// For a restore: the lazy components that it loads, and whether with their optimizer state.
  std::vector<std::pair<LazyMember, bool>> lazy;
  /// For a restore: what the actions have found.
  std::shared_ptr<Findings> findings = std::make_shared<Findings>();
};

/// The `Entries` of every walk. What it has beyond those serves objects that decide for themselves
/// which names they take, as a Python module with a hook for loading does.
class StateWalker final : public Entries {
 public:
  /// Adds a component that needs all of this.
  static void add(State& state, std::string name, std::function<void(StateWalker&)> walk,
                  Role role) {
    state.insert({.name = std::move(name), .walk = std::move(walk), .role = role});
  }
  [[nodiscard]] static const auto& members_of(const State& state) { return state.members_; }

  /// `stored` is null for a save.
  StateWalker(const State& state, int rank, int ranks, const VersionInfo* stored,
              const Selection& selection, const OtherRanks& others);
  [[nodiscard]] Walked run() &&;

  void tensor(Slot slot, LocalTensor local) override;
  void value(Slot slot, Json current, std::function<void(const Json&)> load) override;
  Slot slot(const std::string& own_name) override { return slot_in(*member_, own_name); }
  Slot slot_of(const void* object, const std::string& own_name) override;
  [[nodiscard]] const VersionInfo* stored() const override { return stored_; }
  [[nodiscard]] bool will_load(const Slot& slot) const override;
  [[nodiscard]] std::optional<std::int64_t> stored_rows(const Slot& slot) const override;
  [[nodiscard]] const std::string& component() const override { return member_->name; }
  [[nodiscard]] int rank() const override { return rank_; }
  void after_restore(std::function<void()> action) override;
  void note(std::string text) override { walked_.findings->notes.push_back(std::move(text)); }

  /// As `detail::after_walk`.
  void after_walk(std::function<void(StateWalker&, const std::vector<int>& devices)> rest);
  /// For a save. As `value`, for a key that needs no check and no renaming. It is much faster.
  void save_value(DeclaredValue value);
  /// It leaves room for later ones, the first of which would otherwise move them all.
  void expect_values(std::size_t more) {
    walked_.values.reserve(2 * (walked_.values.size() + more));
  }
  /// As `slot_of`, by the component's name.
  [[nodiscard]] Slot slot_in(const std::string& component, const std::string& own_name) {
    return slot_in(state_.members_[state_.positions_.at(component)], own_name);
  }
  /// Whether this is a restore of a version that another number of ranks has saved.
  [[nodiscard]] bool is_resized() const { return stored_ != nullptr && stored_->ranks != ranks_; }
  /// Of a restore.
  [[nodiscard]] int ranks() const { return ranks_; }
  [[nodiscard]] const Load& load() const { return load_; }
  /// Whether this walk takes what has this role. Only a warm start leaves some out.
  [[nodiscard]] bool takes(Role role) const {
    return scope_ == Scope::everything || role == Role::model ||
           (scope_ == Scope::model_and_scheduler && role == Role::scheduler);
  }
  /// The names that are stored under this component and that no rank declares; in the layout of the
  /// save, only those that this rank had. That is known only after a walk, so it is empty in the
  /// first; if there are any, the restore walks once more.
  [[nodiscard]] std::vector<std::string> unclaimed();
  /// Like those names, it is known only in a second walk, which they bring about.
  [[nodiscard]] bool is_as_saved() const { return others_.is_as_saved; }
  /// Says which digest a holder's random stream has now. Once a rank has asked for them, a second
  /// walk returns those of all holders.
  [[nodiscard]] std::map<std::string, std::string> share_stream(const std::string& stream,
                                                                const std::string& holder,
                                                                const std::string& digest);
  void ask_for_streams() { annotate(Annotation::Kind::takes_streams, {}); }
  /// For a restore. It counts for what this component declares from here on.
  void adopt(ForeignNames names);
  /// For an action of `after_restore` to fill. It counts as the restore's own comparison does.
  [[nodiscard]] std::shared_ptr<Findings> findings() const { return walked_.findings; }

 private:
  using Getter = std::function<Json()>;

  void follow_devices() const;
  bool take_lazily(const State::Member& member);
  void annotate(Annotation::Kind kind, const TensorKey& key) { annotations_.insert({kind, key}); }
  Slot slot_in(const State::Member& member, const std::string& own_name);
  [[nodiscard]] TensorKey key_of(const Slot& slot) const;
  [[nodiscard]] bool skips(const Slot& slot) const;
  std::optional<TensorKey> admit(const Slot& slot);
  TensorFacts& add_tensor(const TensorKey& key, const LocalTensor& local,
                          const Placement& placement);
  void save_attributes(const TensorKey& key, Json attributes);
  void add_text(const TensorKey& key, const std::shared_ptr<std::string>& text);
  [[nodiscard]] Getter shared_value(const TensorKey& key) const;
  Getter fetch(const TensorInfo& stored);
  Getter own_value(const TensorKey& key, const PerRank& options);

  const State& state_;
  int rank_;
  int ranks_;
  const VersionInfo* stored_;
  const Load& load_;
  Scope scope_;
  const OtherRanks& others_;

  const State::Member* member_ = nullptr;
  bool left_out_ = false;
  std::set<std::pair<std::string, std::string>> names_;
  std::map<std::string, ForeignNames> foreign_;  // By component.
  SameTensors same_;
  std::set<Annotation> annotations_;
  std::vector<std::function<void()>> last_actions_;
  std::map<int, Device*> devices_;  // By index.
  Device* pinned_for_ = nullptr;
  std::vector<std::function<void(const std::vector<int>&)>> after_walk_;
  std::int64_t manifest_bytes_ = 0;
  Walked walked_;
};

[[nodiscard]] std::vector<std::string> component_names(const State& state);
[[nodiscard]] std::vector<LazyMember> lazy_members(const State& state);
[[nodiscard]] Walked walk_to_save(const State& state, int rank);
[[nodiscard]] Walked walk_to_restore(const State& state, int rank, int ranks,
                                     const VersionInfo& stored, const Selection& selection,
                                     const OtherRanks& others);

}  // namespace shardkeep
