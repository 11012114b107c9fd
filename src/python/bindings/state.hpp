#pragma once

#include <map>

#include "bridge.hpp"

namespace shardkeep::python {

/// A component that a Python function walks. Its address is what `Entries::slot_of` knows it by.
template <Role Kind>
struct Walker {
  Component walk;
};

/// A State of Python functions.
class PythonState {
 public:
  void add(const std::string& name, nb::callable walk, const std::string& role);

  [[nodiscard]] const State& get() const { return state_; }
  [[nodiscard]] const void* identity_of(const std::string& name) const {
    return walkers_.at(name).get();
  }

 private:
  State state_;
  std::map<std::string, std::shared_ptr<void>> walkers_;
};

}  // namespace shardkeep::python

template <shardkeep::Role Kind>
struct shardkeep::Adapter<shardkeep::python::Walker<Kind>> {
  static constexpr Role role = Kind;
  static Component component(const python::Walker<Kind>& walker) { return walker.walk; }
};
