/// @file
/// A State names the live objects that make up a job. Nothing here is collective.
#pragma once

#include <concepts>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <shardkeep/json.hpp>
#include <shardkeep/names.hpp>
#include <shardkeep/placement.hpp>
#include <shardkeep/tensor.hpp>
#include <shardkeep/version.hpp>

namespace shardkeep {

/// How a tensor is stored: its name in the files, and its placement.
struct Slot {
  std::string name{};
  Placement placement{};
  std::string own_name{};  ///< The program's name for it, where that differs.
  /// Changes outside the optimizer step, and may differ between its holders, as BatchNorm
  /// statistics do. After a resize all get the lowest rank's. Of a value only that one is stored.
  bool buffer = false;
  bool skipped = false;  ///< This restore was asked not to load it.
  /// Its replicas need never have been equal. While they differ, each rank's is stored.
  bool may_differ = false;
  /// A save takes each part from the holders that give the highest, so a stale copy can yield.
  int precedence = 0;
  /// A JSON object, whose members become attributes of the dataset. The lowest rank's counts.
  Json attributes{};
};

/// The name of the entry of a component that is one tensor or value, as in Python.
inline constexpr const char* only_entry = ".value";

/// What a component tells its contents to, anew at each save and restore.
class Entries {
 public:
  Entries() = default;
  Entries(const Entries&) = delete;
  Entries& operator=(const Entries&) = delete;
  virtual ~Entries() = default;

  /// Declares a tensor that a save reads and a restore fills.
  virtual void tensor(Slot slot, LocalTensor local) = 0;
  /// The same, named and placed as this component was added to the state.
  void tensor(const std::string& own_name, LocalTensor local) {
    tensor(slot(own_name), std::move(local));
  }

  /// Declares a small value, which is replicated or per rank. A restore calls `load` with the
  /// stored one, once every tensor has arrived.
  virtual void value(Slot slot, Json current, std::function<void(const Json&)> load) = 0;
  void value(const std::string& own_name, Json current, std::function<void(const Json&)> load) {
    value(slot(own_name), std::move(current), std::move(load));
  }

  /// Applies the placements and names that a component was added with: this one, or the one that
  /// was added from `object`.
  [[nodiscard]] virtual Slot slot(const std::string& own_name) = 0;
  [[nodiscard]] virtual Slot slot_of(const void* object, const std::string& own_name) = 0;

  /// The version that is being restored, or null during a save.
  [[nodiscard]] virtual const VersionInfo* stored() const = 0;
  /// Whether this is a restore that has something for the slot, and does not skip it.
  [[nodiscard]] virtual bool will_load(const Slot& slot) const = 0;
  /// How many rows this restore has for a tensor that is replicated, per rank or dealt, so that a
  /// component can make room. It is empty for any other, and if nothing will be loaded.
  [[nodiscard]] virtual std::optional<std::int64_t> stored_rows(const Slot& slot) const = 0;
  [[nodiscard]] virtual const std::string& component() const = 0;
  [[nodiscard]] virtual int rank() const = 0;
  /// Calls `action` at the end of a restore that has succeeded.
  virtual void after_restore(std::function<void()> action) = 0;
  /// Logs `text` at the end of a restore that has succeeded.
  virtual void note(std::string text) = 0;

  /// What the version being restored has under `name` in this component, or null.
  [[nodiscard]] const TensorInfo* stored_tensor(const std::string& name) const;
  [[nodiscard]] const Json* stored_value(const std::string& name) const;
};

/// Walks one live object.
using Component = std::function<void(Entries&)>;

/// An object whose state is one JSON value.
template <class T>
concept Stateful = requires(T& object, const Json& state) {
  { object.state_dict() } -> std::convertible_to<Json>;
  object.load_state_dict(state);
};

/// Declares the state of such an object as the value `state`.
template <Stateful T>
void declare_state(Entries& entries, T& object) {
  entries.value("state", object.state_dict(),
                [&object](const Json& state) { object.load_state_dict(state); });
}

/// What a component is to a warm start.
enum class Role {
  other,
  model,
  scheduler,
  derived,  ///< When it is left out it is still walked, with every slot skipped, to set itself up.
};

/// Tells `State::add` how to take a `T`. A specialisation has `component` and maybe `role`, or else
/// `add_to` or `referent`.
template <class T>
struct Adapter {
  static Component component(T& object)
    requires Stateful<T>
  {
    return [&object](Entries& entries) { declare_state(entries, object); };
  }
};

namespace detail {
/// Such a variable is never taken for a function. Even to ask that of a module's holder is an
/// error.
template <class T>
concept Adapted = std::is_lvalue_reference_v<T> &&
                  (requires(T object) { Adapter<std::remove_cvref_t<T>>::component(object); } ||
                   requires(T object) { Adapter<std::remove_cvref_t<T>>::referent(object); });
}  // namespace detail

class LazyComponent;
class PartitionStore;
class StateWalker;

/// Named components. It refers to the objects that are added, which must outlive its use, and
/// walks them anew at each save, so state that appears later is included.
class State {
  template <class T>
  using AdapterOf = Adapter<std::remove_const_t<T>>;

 public:
  /// Adds a function that declares its entries itself.
  template <class Function = Component>
    requires(!detail::Adapted<Function>) && std::convertible_to<Function, Component>
  void add(std::string name, Function&& component, Placements placements = {}, Names names = {}) {
    insert({std::move(name), {}, std::move(placements), std::move(names)},
           std::forward<Function>(component));
  }

  /// Adds a module, a scheduler, or any other object that has an `Adapter`.
  template <class T>
    requires requires(T& object) { AdapterOf<T>::component(object); }
  void add(std::string name, T& object, Placements placements = {}, Names names = {}) {
    Role role = Role::other;
    if constexpr (requires { AdapterOf<T>::role; }) role = AdapterOf<T>::role;
    insert({std::move(name), {}, std::move(placements), std::move(names), identity(object), role},
           AdapterOf<T>::component(object));
  }

  /// Adds what a handle refers to now, such as the module in a holder.
  template <class T>
    requires requires(T& handle) { AdapterOf<T>::referent(handle); }
  void add(std::string name, T& handle, Placements placements = {}, Names names = {}) {
    const auto shared = AdapterOf<T>::referent(handle);
    add(std::move(name), *shared, std::move(placements), std::move(names));
    share_last(shared);
  }

  /// Adds memory that `host_tensor` or `host_field` describes.
  void add(std::string name, LocalTensor local, Placement placement = {});

  /// Adds any of the above with one placement for all its entries.
  template <class T, std::same_as<Placement> One>
    requires(!std::same_as<std::remove_cvref_t<T>, LocalTensor>)
  void add(std::string name, T&& object, One placement) {
    add(std::move(name), std::forward<T>(object), Placements{{"*", std::move(placement)}});
  }

  /// Adds an object that makes several components, as a `PartitionStore` does.
  template <class T>
    requires requires(State& state, T& object) { AdapterOf<T>::add_to(state, "", object); }
  void add(const std::string& name, T& object) {
    AdapterOf<T>::add_to(*this, name, object);
  }

  /// Adds an object whose entries follow those of another: an optimizer and its module.
  template <class T, class Leader>
    requires requires(T& object, Leader& leader) { AdapterOf<T>::component(object, leader); }
  void add(std::string name, T& object, Leader& leader) {
    add(std::move(name), AdapterOf<T>::component(object, leader));
  }

  /// Gives HDF5 attributes, such as `{{"units", "K"}}`, to the tensors of a component that match
  /// `pattern`. A later value for a name replaces the earlier.
  void describe(const std::string& component, Json attributes, std::string pattern = "*");

  /// The address by which `Entries::slot_of` knows an object.
  template <class T>
  [[nodiscard]] static const void* identity(const T& object) {
    if constexpr (std::is_polymorphic_v<T>) {
      return dynamic_cast<const void*>(std::addressof(object));
    } else {
      return std::addressof(object);
    }
  }

 private:
  friend class StateWalker;
  friend struct Adapter<PartitionStore>;

  struct Member {
    std::string name;
    std::function<void(StateWalker&)> walk{};
    Placements placements{};
    Names names{};
    const void* object = nullptr;
    Role role = Role::other;
    std::shared_ptr<LazyComponent> lazy{};
    std::vector<std::pair<std::string, Json>> attributes{};  // By pattern.
  };

  /// `component` is how to walk a member that does not say so itself.
  void insert(Member member, Component component = {});

  /// Keeps the last member's object alive, and fails a walk once the program no longer does.
  void share_last(std::shared_ptr<const void> object);

  std::vector<Member> members_;
  std::map<std::string, std::size_t> positions_;  // Among the members, by name.
};

}  // namespace shardkeep
