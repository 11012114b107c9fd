// What the imports and exports that need PyTorch take from the core.
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bridge.hpp"
#include "catalog/new_run.hpp"
#include "formats/safetensors.hpp"

namespace shardkeep::python {
namespace {

Export export_from(const nb::dict& given) {
  return {.force = nb::cast<bool>(given["force"]),
          .component = nb::cast<std::string>(given["component"]),
          .max_shard_bytes = nb::cast<std::int64_t>(given["max_shard_bytes"]),
          .config_from = nb::cast<std::string>(given["config_from"])};
}

std::vector<std::string> renamed(const std::vector<std::tuple<std::string, std::string>>& given,
                                 std::vector<std::string> names) {
  std::vector<NameRule> rules;
  rules.reserve(given.size());
  for (const auto& [from, to] : given) rules.push_back({from, to});
  const Names mapping(std::move(rules));
  for (std::string& name : names) name = mapping.to_stored(name);
  return names;
}

nb::tuple exported_files(const Contents& version, const std::string& target,
                         const nb::dict& given) {
  const Export options = export_from(given);
  const ExportedFiles found = without_gil([&] {
    return at_site({}, [&] {
      return is_folder_export(target, options) ? files_to_export(version, target, options)
                                               : ExportedFiles();
    });
  });
  const nb::dict files;
  for (const auto& [name, text] : found.files)
    files[name.c_str()] = nb::bytes(text.data(), text.size());
  return nb::make_tuple(files, found.is_own_config);
}

/// Each tensor is a name, a dtype, a shape, and a `read(offset, memoryview)`.
void write_exported(
    const Contents& version,
    const std::vector<std::tuple<std::string, std::string, Shape, nb::object>>& given,
    const nb::dict& given_files, const std::string& target, const nb::dict& options,
    const nb::callable& progress) {
  std::vector<Outgoing> tensors;
  tensors.reserve(given.size());
  for (const auto& [name, dtype, shape, source] : given) {
    const auto read = [held = Callback(source)](std::int64_t offset, std::span<std::byte> out) {
      held([&](const nb::object& call) {
        call(offset, nb::steal(PyMemoryView_FromMemory(reinterpret_cast<char*>(out.data()),
                                                       std::ssize(out), PyBUF_WRITE)));
      });
    };
    tensors.push_back({name, dtype_named(dtype).value(), shape, read});
  }
  FolderFiles files;
  for (const auto& [name, text] : given_files) {
    const auto bytes = nb::cast<nb::bytes>(text);
    files[nb::cast<std::string>(name)].assign(bytes.c_str(), bytes.size());
  }
  const auto tell = [held = Callback(progress)](std::int64_t done, std::int64_t total) {
    held([&](const nb::object& call) { call(done, total); });
  };
  const Export chosen = export_from(options);
  without_gil([&] {
    at_site({}, [&] { write_safetensors(version.info(), tensors, files, target, chosen, tell); });
  });
}

}  // namespace

void bind_formats(nb::module_& module) {
  module.def(
      "require_untrained", [](const std::string& run) { require_untrained(run); }, Unlocked());
  module.def("model_folder_of", [](const std::string& file) { return model_folder_of(file); });
  module.def("renamed", renamed);
  module.def("files_to_export", exported_files);
  module.def("write_safetensors", write_exported);
}

}  // namespace shardkeep::python
