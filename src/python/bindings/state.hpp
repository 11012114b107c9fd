#pragma once

#include "bridge.hpp"

namespace shardkeep::python {

/// A State of Python functions.
class PythonState {
 public:
  void add(const std::string& name, nb::callable walk, const std::string& role);

  [[nodiscard]] const State& get() const { return state_; }

 private:
  State state_;
};

}  // namespace shardkeep::python
