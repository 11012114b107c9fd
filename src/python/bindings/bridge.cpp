#include "bridge.hpp"

#include <nanobind/stl/string.h>

namespace shardkeep::python {
namespace {

nb::module_ errors_module() { return nb::module_::import_("shardkeep._errors"); }

}  // namespace

Json to_json(nb::handle value) {
  if (value.is_none()) return nullptr;
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (std::int64_t number = 0; nb::try_cast(value, number, false)) return number;
  if (std::uint64_t number = 0; nb::try_cast(value, number, false)) return number;
  if (std::string text; nb::try_cast(value, text)) return text;
  if (nb::bytes bytes; nb::try_cast(value, bytes)) {
    const auto* start = static_cast<const std::uint8_t*>(bytes.data());
    return Json::binary({start, start + bytes.size()});
  }
  if (nb::isinstance<nb::list>(value)) {
    Json array = Json::array();
    for (const nb::handle item : value) array.push_back(to_json(item));
    return array;
  }
  if (!nb::isinstance<nb::dict>(value)) {
    throw Error(ErrorKind::misuse,
                std::string("this cannot be stored: ") + nb::repr(value).c_str());
  }
  Json object = Json::object();
  for (const auto [key, item] : nb::borrow<nb::dict>(value))
    object[to_json(key).get<std::string>()] = to_json(item);
  return object;
}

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
      const nb::object raised =
          python::errors_module().attr("interrupt_or")(python::to_python(error));
      PyErr_SetObject(raised.type().ptr(), raised.ptr());
    }
  });
  python::bind_tensors(module);
  python::bind_state(module);
  python::bind_checkpointer(module);
  python::bind_readers(module);
  python::bind_loading(module);
  python::bind_mpi(module);
}
