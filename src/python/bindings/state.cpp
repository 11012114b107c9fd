#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/error.hpp"
#include "bridge.hpp"
#include "catalog/document.hpp"
#include "catalog/manifest.hpp"
#include "layout/replica_copies.hpp"
#include "state/random.hpp"

namespace shardkeep::python {
namespace {

/// What a Python function gets during its walk.
struct Walk {
  [[nodiscard]] StateWalker& entries() const {
    if (current == nullptr) throw Error(ErrorKind::misuse, "the walk is over");
    return *current;
  }

  StateWalker* current;  // Null once the function has returned, which its actions outlast.
};

std::function<void(const Json&)> loader(const std::optional<nb::callable>& load) {
  if (!load) return {};
  return [callback = Callback(*load)](const Json& value) {
    callback([&](const nb::object& call) { call(to_python(value)); });
  };
}

void declare_value(const Walk& walk, Slot slot, nb::handle current,
                   const std::optional<nb::callable>& load) {
  Json json = at_site({.tensor = slot.name}, [&] { return to_json(current); });
  walk.entries().value(std::move(slot), std::move(json), loader(load));
}

/// A dict's keys differ from each other, and only one with a dot may be a name of our own too.
void save_values(const Walk& walk, const nb::dict& by_name) {
  StateWalker& walker = walk.entries();
  if (by_name.size() > 1000) walker.expect_values(by_name.size());
  for (const auto [key, value] : by_name) {
    auto name = nb::cast<std::string>(key);
    if (name.empty() || name[0] == '.') {
      declare_value(walk, walker.slot(name), value, {});
    } else {
      try {
        walker.save_value({{walker.component(), std::move(name)}, to_json(value)});
      } catch (const Error&) {
        throw current_error({.tensor = walker.component() + "/" + nb::cast<std::string>(key)});
      }
    }
  }
}

/// `current` has the streams by name. `reseed` gets a list of a name and a seed.
void declare_random_streams(const Walk& walk, const std::string& id, const nb::dict& current,
                            const nb::callable& load, const nb::callable& reseed) {
  std::vector<std::string> parts;
  for (const auto [name, stream] : current) parts.push_back("/" + nb::cast<std::string>(name));
  declare_streams(walk.entries(), id,
                  {to_json(current), std::move(parts), loader(load),
                   [call = loader(reseed)](const std::string& part, std::uint64_t seed) {
                     call(Json::array({part.substr(1), seed}));
                   }});
}

Role role_named(const std::string& name) {
  if (name == "model") return Role::model;
  return name == "scheduler" ? Role::scheduler : Role::other;
}

/// Lets an action add to the findings of one component.
struct Report {
  std::string component;
  std::shared_ptr<Findings> findings;
};

/// The component's stored tensors whose names start with `prefix`.
std::span<const TensorInfo> stored_under(const Walk& walk, const std::string& prefix) {
  const auto& tensors = walk.entries().stored()->tensors;
  const std::string& component = walk.entries().component();
  const auto first =
      std::ranges::lower_bound(tensors, TensorKey{component, prefix}, {}, &TensorInfo::key);
  return {first, std::find_if_not(first, tensors.end(), [&](const TensorInfo& tensor) {
            return tensor.key.component == component && tensor.key.name.starts_with(prefix);
          })};
}

/// What the component has stored: replicated, or of one holder, where "" is this rank. A holder's
/// values are not known before the restore, and are None.
nb::object stored_part(const Walk& walk, const std::optional<std::string>& given) {
  const VersionInfo& stored = *walk.entries().stored();
  const std::string holder =
      given == "" ? std::to_string(walk.entries().rank()) : given.value_or("");
  const auto shared = stored.values.find(walk.entries().component());
  Json values = given || shared == stored.values.end() ? Json::object() : Json(shared->second);
  Json tensors = Json::object();
  const auto all = stored_under(walk, "");
  for (const TensorInfo& tensor : all) {
    if (tensor.key.holder != holder) continue;
    if (tensor.is_json) {
      values[tensor.key.name] = nullptr;
    } else {
      tensors[tensor.key.name] = Json::array({dtype_name(tensor.dtype), tensor.shape});
    }
  }
  return nb::make_tuple(to_python(tensors), to_python(values));
}

/// For each holder, the digests of what it has at or under a path.
nb::object holders_of(const Walk& walk, const std::string& path) {
  Json holders = Json::object();
  for (const TensorInfo& tensor : stored_under(walk, path)) {
    const std::string& name = tensor.key.name;
    const std::string& holder = tensor.key.holder;
    if (!holder.empty() && !are_copies(tensor.key) &&
        (path.empty() || name == path || name[path.size()] == '/'))
      holders[holder][name] = tensor.digest;
  }
  return to_python(holders);
}

/// Whether this rank had a shared entry at the save, or nothing if all ranks did.
std::optional<bool> had(const Walk& walk, const std::string& name) {
  std::vector<int> ranks;
  if (const TensorInfo* tensor = walk.entries().stored_tensor(name)) {
    ranks = tensor->ranks;
  } else if (const Json* hint = walk.entries().stored_value(ranks_prefix + name)) {
    ranks = ranks_in(*hint);
  }
  if (ranks.empty()) return std::nullopt;
  return RankSet::is_in_triples(walk.entries().rank(), ranks);
}

/// Whether its tensors have the names that another program gave them.
bool is_foreign(const VersionInfo& version) {
  return !version.provenance.imported_from.empty() && version.provenance.imported_from != "pbg";
}

void bind_slot(nb::module_& module) {
  nb::class_<Slot>(module, "Slot")
      .def("__init__",
           [](Slot* slot, const std::string& name) {
             new (slot) Slot{.name = name, .own_name = name};
           })
      .def_rw("name", &Slot::name)
      .def_rw("buffer", &Slot::buffer)
      .def_rw("skipped", &Slot::skipped)
      .def_rw("may_differ", &Slot::may_differ)
      .def_rw("precedence", &Slot::precedence)
      .def("place_boxes",
           [](Slot& slot, const Shape& global_shape,
              const std::vector<std::tuple<Shape, Shape, Shape>>& held) {
             std::vector<LocalBox> list;
             list.reserve(held.size());
             for (const auto& [offset, shape, local_offset] : held)
               list.push_back({offset, shape, local_offset});
             slot.placement = boxes(global_shape, std::move(list));
           })
      .def("place_rows",
           [](Slot& slot, std::int64_t count, std::intptr_t address, std::size_t rows,
              nb::object owner) {
             // NOLINTNEXTLINE(performance-no-int-to-ptr)
             const std::span ids(reinterpret_cast<const std::int64_t*>(address), rows);
             slot.placement = {Placement::RowsById{
                 count, [ids, held = Callback(std::move(owner))] { return ids; }}};
           })
      .def("place_dealt", [](Slot& slot) { slot.placement = dealt(); })
      .def("allow_gaps", [](Slot& slot) { slot.placement = with_gaps(slot.placement); })
      .def("describe",
           [](Slot& slot, nb::handle attributes) { slot.attributes = to_json(attributes); })
      .def("place_per_rank", [](Slot& slot, const std::string& id, bool keep) {
        slot.placement = per_rank({id, keep ? OnResize::keep : OnResize::refuse});
      });
}

/// Calls `function(walk, arguments...)`.
void call_in_walk(const Callback& function, StateWalker& walker, const auto&... arguments) {
  function([&](const nb::object& call) {
    const nb::object walk = nb::cast(Walk{&walker});
    // A traceback can keep the object, so it is emptied after an exception too.
    const auto empty = [](Walk* over) { over->current = nullptr; };
    const std::unique_ptr<Walk, decltype(empty)> emptied(&nb::cast<Walk&>(walk));
    call(walk, arguments...);
  });
}

void add_component(State& state, const std::string& name, nb::callable walk,
                   const std::string& role) {
  const auto component = [callback = Callback(std::move(walk))](StateWalker& walker) {
    call_in_walk(callback, walker);
  };
  StateWalker::add(state, name, component, role_named(role));
}

void after_walk(const Walk& walk, nb::callable rest) {
  walk.entries().after_walk(
      [callback = Callback(std::move(rest))](auto& walker, const auto& devices) {
        call_in_walk(callback, walker, devices);
      });
}

}  // namespace

void bind_state(nb::module_& module) {
  bind_slot(module);
  nb::class_<State>(module, "State").def(nb::init<>()).def("add", add_component);
  nb::class_<Report>(module, "Report")
      .def("missing",
           [](Report& report, const std::string& name) {
             report.findings->missing.push_back({report.component, name});
           })
      .def_prop_ro("is_as_saved", [](Report& report) { return report.findings->is_as_saved; })
      .def("note",
           [](Report& report, const std::string& text) { report.findings->notes.push_back(text); })
      .def("unexpected", [](Report& report, const std::string& name) {
        report.findings->unexpected.push_back({report.component, name});
      });
  nb::class_<Walk>(module, "Entries")
      .def_prop_ro("restoring", [](Walk& walk) { return walk.entries().stored() != nullptr; })
      .def_prop_ro("strict", [](Walk& walk) { return walk.entries().load().strict; })
      .def_prop_ro("casts", [](Walk& walk) { return walk.entries().load().cast; })
      .def_prop_ro("resized", [](Walk& walk) { return walk.entries().is_resized(); })
      .def_prop_ro("rank", [](Walk& walk) { return walk.entries().rank(); })
      .def_prop_ro("is_as_saved", [](Walk& walk) { return walk.entries().is_as_saved(); })
      .def_prop_ro("ranks", [](Walk& walk) { return walk.entries().ranks(); })
      .def_prop_ro("component", [](Walk& walk) { return walk.entries().component(); })
      .def("digest",
           [](Walk& walk, const std::string& component, const std::string& name,
              const std::string& holder) {
             const TensorInfo* tensor = walk.entries().stored()->find({component, name, holder});
             return tensor == nullptr ? 0 : tensor->digest;
           })
      .def_prop_ro("is_foreign", [](Walk& walk) { return is_foreign(*walk.entries().stored()); })
      .def("adopt",
           [](Walk& walk, std::map<std::string, std::string> stored,
              std::vector<std::string> optional,
              bool cast) { walk.entries().adopt({std::move(stored), std::move(optional), cast}); })
      .def("holders", holders_of)
      .def("had", had)
      .def("unclaimed", [](Walk& walk) { return walk.entries().unclaimed(); })
      .def("report",
           [](Walk& walk) { return Report{walk.entries().component(), walk.entries().findings()}; })
      .def("slot", [](Walk& walk, const std::string& name) { return walk.entries().slot(name); })
      .def("slot_of",
           [](Walk& walk, const std::string& component, const std::string& name) {
             return walk.entries().slot_in(component, name);
           })
      .def("will_load", [](Walk& walk, const Slot& slot) { return walk.entries().will_load(slot); })
      .def("stored_rows",
           [](Walk& walk, const Slot& slot) { return walk.entries().stored_rows(slot); })
      .def("stored", stored_part, nb::arg().none())
      .def("tensor", [](Walk& walk, const Slot& slot,
                        LocalTensor& local) { walk.entries().tensor(slot, std::move(local)); })
      .def("value", declare_value, nb::arg(), nb::arg().none(), nb::arg().none())
      .def("values", save_values)
      .def("takes", [](Walk& walk,
                       const std::string& role) { return walk.entries().takes(role_named(role)); })
      .def("after_walk", after_walk)
      .def("random_streams", declare_random_streams)
      .def("after_restore", [](Walk& walk, const nb::callable& action) {
        walk.entries().after_restore(
            [callback = Callback(action)] { callback([](const nb::object& call) { call(); }); });
      });
}

}  // namespace shardkeep::python
