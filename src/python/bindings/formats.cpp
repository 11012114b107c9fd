// What the imports and exports that need PyTorch take from the core.
#include <nanobind/stl/string.h>

#include "bridge.hpp"
#include "catalog/new_run.hpp"
#include "formats/hub.hpp"

namespace shardkeep::python {

void bind_formats(nb::module_& module) {
  module.def(
      "require_untrained", [](const std::string& run) { require_untrained(run); }, Unlocked());
  module.def("model_folder_of", [](const std::string& file) { return model_folder_of(file); });
}

}  // namespace shardkeep::python
