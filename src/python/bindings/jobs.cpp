// Checkpointer, Reader and Contents. Every call that can wait gives up the GIL.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "../../job/save_result.hpp"
#include "keywords.hpp"
#include "state.hpp"

namespace shardkeep::python {
namespace {

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

template <class T>
nb::object described(const std::optional<T>& value) {
  return to_python(value ? to_json(*value) : Json());
}

/// Its end may wait for the I/O thread, which may be waiting for the GIL.
struct PythonCheckpointer : Checkpointer {
  using Checkpointer::Checkpointer;
  PythonCheckpointer(const PythonCheckpointer&) = delete;
  PythonCheckpointer& operator=(const PythonCheckpointer&) = delete;
  ~PythonCheckpointer() {
    const nb::gil_scoped_release released;
    release();
  }

  void release() { const Checkpointer last(std::move(*this)); }

  /// Ends it as a C++ exception would, without counting on the other ranks.
  void abandon() {
    struct Leaving {};
    try {
      const Checkpointer last(std::move(*this));
      throw Leaving();
    } catch (const Leaving&) {
      return;
    }
  }
};

/// `call` is `step`, `save` or `save_async`.
template <class Call>
auto at_step(Call call) {
  return [call](PythonCheckpointer& ckpt, const PythonState& state, std::int64_t step,
                const nb::dict& notes) {
    const Json metrics = to_json(notes["metrics"]);
    const Notes given{nb::cast<std::optional<std::int64_t>>(notes["epoch"]),
                      to_json(notes["extra"])};
    return without_gil([&] { return (ckpt.*call)(state.get(), step, metrics, given); });
  };
}

void bind_checkpointer(nb::module_& module) {
  using Self = PythonCheckpointer;
  nb::class_<Stepped>(module, "Stepped")
      .def_ro("saving", &Stepped::saving)
      .def_ro("stop", &Stepped::stop)
      .def_ro("exit_code", &Stepped::exit_code)
      .def_prop_ro("cause", [](const Stepped& stepped) {
        return std::array{"", "clock", "signal", "request", "command"}.at(
            static_cast<std::size_t>(stepped.cause));
      });
  nb::class_<SaveResult>(module, "SaveResult").def("wait", &SaveResult::wait, Unlocked());
  nb::class_<Self>(module, "Checkpointer")
      .def("__init__",
           [](Self* self, MPI_Fint comm, const std::string& run, const nb::dict& given) {
             const Options options = options_from(given);
             without_gil([&] { new (self) Self(MPI_Comm_f2c(comm), run, options); });
           })
      .def("restore",
           [](Self& ckpt, const PythonState& state, const nb::dict& init_from,
              const nb::dict& load) {
             const Resume resume{warm_start_from(init_from), load_from(load)};
             return described(without_gil([&] { return ckpt.restore(state.get(), resume); }));
           })
      .def("step", at_step(&Checkpointer::step))
      .def("save", at_step(&Checkpointer::save))
      .def("save_async", at_step(&Checkpointer::save_async))
      .def("last_save", [](const Self& ckpt) { return SaveResult(ckpt); })
      .def("fence", &Checkpointer::fence, Unlocked())
      .def("wait", &Checkpointer::wait, Unlocked())
      .def(
          "finish", [](Self& ckpt, const PythonState& state) { ckpt.finish(state.get()); },
          Unlocked())
      .def("snapshot", &Checkpointer::snapshot, Unlocked())
      .def("switch_to", nb::overload_cast<const std::string&>(&Checkpointer::switch_to), Unlocked())
      .def("info", [](Self& ckpt) { return described(without_gil([&] { return ckpt.info(); })); })
      .def("mirrored",
           [](Self& ckpt) {
             const Mirrored status = without_gil([&] { return ckpt.mirrored(); });
             return nb::make_tuple(status.version, status.wanted, status.behind_seconds,
                                   status.problem);
           })
      .def("close", &Checkpointer::close, Unlocked())
      .def("release", &Self::release, Unlocked())
      .def("abandon", &Self::abandon, Unlocked())
      .def("has_checkpoint", &Checkpointer::has_checkpoint)
      .def("log",
           [](Self& ckpt, std::int64_t step, nb::handle stats) { ckpt.log(step, to_json(stats)); })
      .def("request_save", &Checkpointer::request_save)
      .def("request_stop", &Checkpointer::request_stop);
}

void bind_readers(nb::module_& module) {
  nb::class_<Reader>(module, "Reader")
      .def("__init__",
           [](Reader* self, MPI_Fint comm, const std::string& address, const nb::dict& given) {
             const ReaderOptions options = reader_options_from(given);
             without_gil([&] { new (self) Reader(MPI_Comm_f2c(comm), address, options); });
           })
      .def("restore",
           [](Reader& reader, const PythonState& state, const nb::dict& given) {
             const Load load = load_from(given);
             return described(without_gil([&] { return reader.restore(state.get(), load); }));
           })
      .def("info",
           [](Reader& reader) { return described(without_gil([&] { return reader.info(); })); });

  nb::class_<Contents>(module, "Contents")
      .def("__init__",
           [](Contents* self, const std::string& text, const nb::dict& given) {
             const ReaderOptions options = reader_options_from(given);
             const Address address = Address::parse(text);
             without_gil([&] {
               new (self)
                   Contents(Run(address.run, options.log, options.s3).open(address.selector));
             });
           })
      .def("info", [](const Contents& contents) { return to_python(to_json(contents.info())); })
      .def("values", [](const Contents& contents) { return to_python(contents.info().values); })
      .def(
          "tensors",
          [](const Contents& contents) {
            Json all = Json::array();
            for (const TensorInfo& tensor : contents.info().tensors) {
              all.push_back({tensor.key.component, tensor.key.name, tensor.key.holder,
                             dtype_name(tensor.dtype), tensor.shape, tensor.is_json, tensor.bytes(),
                             tensor.file + ":" + std::to_string(tensor.offset_bytes)});
            }
            return to_python(all);
          })
      .def(
          "read",
          [](const Contents& contents, std::size_t tensor, std::int64_t offset,
             const nb::ndarray<std::uint8_t, nb::c_contig, nb::device::cpu>& out) {
            without_gil([&] {
              contents.read(contents.info().tensors.at(tensor).key, offset,
                            std::as_writable_bytes(std::span(out.data(), out.size())));
            });
          },
          nb::arg(), nb::arg(), nb::arg().noconvert());
  module.def("parse_stored",
             [](const std::string& text) { return to_python(decode(Json::parse(text))); });
}

}  // namespace

void bind_jobs(nb::module_& module) {
  bind_checkpointer(module);
  bind_readers(module);
}

}  // namespace shardkeep::python
