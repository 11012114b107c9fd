// Every call that can wait gives up the GIL.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "job/binding.hpp"
#include "keywords.hpp"
#include "state.hpp"

namespace shardkeep::python {
namespace {

/// Its end may wait for the I/O thread, which may be waiting for the GIL.
struct PythonCheckpointer : Checkpointer {
  using Checkpointer::Checkpointer;
  PythonCheckpointer(const PythonCheckpointer&) = delete;
  PythonCheckpointer& operator=(const PythonCheckpointer&) = delete;
  ~PythonCheckpointer() {
    const nb::gil_scoped_release released;
    const Checkpointer last(std::move(*this));
  }

  void release() {
    Binding::refuse_inside_hook(*this);
    const Checkpointer last(std::move(*this));
  }

  /// The same for a program that means to succeed, and so must hear of a save that has failed.
  void leave() {
    Binding::refuse_inside_hook(*this);
    Checkpointer last(std::move(*this));
    Binding::raise_background(last);
  }

  /// Ends it as a C++ exception would, without counting on the other ranks.
  void abandon() {
    Binding::refuse_inside_hook(*this);
    struct Leaving {};
    try {
      const Checkpointer last(std::move(*this));
      throw Leaving();
    } catch (const Leaving&) {
      return;
    }
  }
};

Notes notes_from(const nb::dict& given) {
  return {nb::cast<std::optional<std::int64_t>>(given["epoch"]), to_json(given["extra"])};
}

/// `call` is `save` or `save_async`.
template <class Call>
auto at_step(Call call) {
  return [call](PythonCheckpointer& ckpt, const PythonState& state, std::int64_t step,
                const nb::dict& given) {
    const Json metrics = to_json(given["metrics"]);
    const Notes notes = notes_from(given);
    return without_gil([&] { return (ckpt.*call)(state.get(), step, metrics, notes); });
  };
}

/// Most steps do not save, and their cost must not grow with the state.
Stepped step_with(PythonCheckpointer& ckpt, const nb::callable& make_state, std::int64_t step,
                  const nb::dict& given) {
  const Json metrics = to_json(given["metrics"]);
  const Notes notes = notes_from(given);
  nb::object made;
  State refused;
  const auto state = [&]() -> const State& {
    const nb::gil_scoped_acquire gil;
    try {
      made = make_state();
      return nb::cast<const PythonState&>(made).get();
    } catch (const nb::python_error& raised) {
      // Thrown by the walk, it reaches all ranks.
      refused.add("state", [error = to_error(raised)](Entries&) { throw Error(error); });
      return refused;
    }
  };
  return without_gil([&] { return Binding::step(ckpt, state, step, metrics, notes); });
}

}  // namespace

void bind_checkpointer(nb::module_& module) {
  using Self = PythonCheckpointer;
  nb::class_<Stepped>(module, "Stepped")
      .def_ro("saving", &Stepped::saving)
      .def_ro("saving_locally", &Stepped::saving_locally)
      .def_ro("stop", &Stepped::stop)
      .def_rw("exit_code", &Stepped::exit_code)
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
      .def("step", step_with)
      .def("save", at_step(&Checkpointer::save))
      .def("save_async", at_step(&Checkpointer::save_async))
      .def("last_save", [](const Self& ckpt) { return Binding::last_save(ckpt); })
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
      .def("leave", &Self::leave, Unlocked())
      .def("abandon", &Self::abandon, Unlocked())
      .def("has_checkpoint", &Checkpointer::has_checkpoint)
      .def("log",
           [](Self& ckpt, std::int64_t step, nb::handle stats) { ckpt.log(step, to_json(stats)); })
      .def("request_save", &Checkpointer::request_save)
      .def("request_stop", &Checkpointer::request_stop);
}

}  // namespace shardkeep::python
