#include "bridge.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "catalog/manifest.hpp"
#include "interrupts.hpp"
#include "state/limits.hpp"

namespace shardkeep::python {
namespace {

nb::module_ errors_module() { return nb::module_::import_("shardkeep._errors"); }

/// Converts one value. It gives up once that is too large for a manifest: a list can hold one long
/// string so often that a copy would not fit into memory.
class Converter {
 public:
  Json convert(nb::handle value) {
    count(1);
    if (value.is_none()) return nullptr;
    if (PyBool_Check(value.ptr())) return value.is(Py_True);
    if (std::int64_t number = 0; nb::try_cast(value, number, false)) return number;
    if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
    if (nb::isinstance<nb::str>(value)) return text_of(value);
    if (nb::isinstance<nb::list>(value)) return array_of(nb::borrow<nb::list>(value));
    if (nb::isinstance<nb::tuple>(value)) return array_of(nb::borrow<nb::tuple>(value));
    if (value.type().is(reinterpret_cast<PyObject*>(&PyDictItems_Type))) return array_of(value);
    if (std::uint64_t number = 0; nb::try_cast(value, number, false)) return number;
    if (nb::bytes bytes; nb::try_cast(value, bytes)) {
      count(2 * static_cast<std::int64_t>(bytes.size()));  // It is stored as hex.
      const auto* start = static_cast<const std::uint8_t*>(bytes.data());
      return Json::binary({start, start + bytes.size()});
    }
    if (!nb::isinstance<nb::dict>(value)) refuse(value);
    Json::object_t object;  // The keys of a large dict come sorted.
    for (const auto [key, item] : nb::borrow<nb::dict>(value))
      object.emplace_hint(object.end(), text_of(key), convert(item));
    return object;
  }

 private:
  [[noreturn]] static void refuse(nb::handle value) {
    throw Error(ErrorKind::misuse,
                std::string("this cannot be stored: ") + nb::repr(value).c_str());
  }

  void count(std::int64_t bytes) {
    bytes_ += bytes;
    if (bytes_ > max_manifest_bytes) require_within_limits(bytes_, 0);
  }

  std::string text_of(nb::handle value) {
    std::string_view text;
    if (!nb::try_cast(value, text)) refuse(value);
    count(std::ssize(text));
    return std::string(text);
  }

  template <class Sequence>
  Json array_of(const Sequence& items) {
    Json::array_t array;
    array.reserve(nb::len(items));
    for (const nb::handle item : items) array.push_back(convert(item));
    return array;
  }

  std::int64_t bytes_ = 0;  // At least so many as JSON.
};

}  // namespace

Json to_json(nb::handle value) { return Converter().convert(value); }

nb::object to_python(const Json& value) {
  if (value.is_null()) return nb::none();
  if (value.is_boolean()) return nb::cast(value.get<bool>());
  if (value.is_number_float()) return nb::cast(value.get<double>());
  if (value.is_number_unsigned()) return nb::cast(value.get<std::uint64_t>());
  if (value.is_number()) return nb::cast(value.get<std::int64_t>());
  if (value.is_string()) return nb::cast(value.get_ref<const std::string&>());
  if (value.is_binary()) return nb::bytes(value.get_binary().data(), value.get_binary().size());
  if (value.is_array()) {
    nb::list items;
    for (const Json& item : value) items.append(to_python(item));
    return items;
  }
  nb::dict members;
  for (const auto& [key, item] : value.items()) members[nb::cast(key)] = to_python(item);
  return members;
}

nb::object to_python(const Error& error) {
  return errors_module().attr("BY_KIND")[static_cast<int>(error.kind())](error.what());
}

Error to_error(const nb::python_error& raised) {
  const nb::object described = errors_module().attr("describe")(raised.value());
  return {static_cast<ErrorKind>(nb::cast<int>(described[0])), nb::cast<std::string>(described[1])};
}

}  // namespace shardkeep::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  namespace nb = nanobind;
  using namespace shardkeep;
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      if (PyErr_CheckSignals() != 0) return;  // A Ctrl-C has ended the call.
      const nb::object raised =
          python::errors_module().attr("interrupt_or")(python::to_python(error));
      PyErr_SetObject(raised.type().ptr(), raised.ptr());
    }
  });
  python::watch_python_interrupts();
  python::bind_devices(module);
  python::bind_tensors(module);
  python::bind_state(module);
  python::bind_checkpointer(module);
  python::bind_readers(module);
  python::bind_formats(module);
  python::bind_loading(module);
  python::bind_mpi(module);
  python::bind_log(module);
}
