// Every call that can wait gives up the GIL.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "job/call_scope.hpp"
#include "job/job.hpp"
#include "keywords.hpp"

namespace shardkeep::python {
namespace {

/// Runs a conversion. What Python raises becomes an `Error`.
nb::object converted(const nb::callable& convert) try {
  return convert();
} catch (const nb::python_error& raised) {
  throw to_error(raised);
}

/// A state that is made only when it is needed, since most steps do not save.
struct LateState {
  /// It takes the GIL. What Python raises is thrown by the state's walk, and so reaches all ranks.
  const State& get() {
    const nb::gil_scoped_acquire gil;
    failure.attempt([&] { made = converted(make); });
    if (!failure.get()) return nb::cast<const State&>(made);
    refused.add("state", [error = *failure.get()](Entries&) { throw Error(error); });
    return refused;
  }

  nb::callable make;
  nb::object made{};
  FirstError failure{};
  State refused{};
};

/// `read` is None, or gives the metrics and the extra. What was refused at the call is null there,
/// and stays out.
StepLoop::Unread unread_from(nb::handle read, const Json& metrics, const Json& extra) {
  if (read.is_none()) return {};
  return [callback = Callback(nb::borrow(read)), has_metrics = !metrics.is_null(),
          has_extra = !extra.is_null()] {
    return callback([&](const nb::object& call) {
      const nb::object both = call();
      return std::pair(has_metrics ? to_json(both[0]) : Json(),
                       has_extra ? to_json(both[1]) : Json());
    });
  };
}

class PythonCheckpointer : public Checkpointer {
 public:
  using Checkpointer::Checkpointer;
  PythonCheckpointer(const PythonCheckpointer&) = delete;
  PythonCheckpointer& operator=(const PythonCheckpointer&) = delete;
  /// It may wait for the I/O thread, which may be waiting for the GIL.
  ~PythonCheckpointer() {
    const nb::gil_scoped_release released;
    const Checkpointer last(std::move(*this));
  }

  /// What this rank cannot convert is left out, and is an error that the core raises on all ranks.
  Json note_from(const nb::callable& convert) {
    StepLoop& steps = job().steps;
    try {
      return to_json(converted(convert));
    } catch (const Error&) {
      steps.defer_current();
      return {};
    }
  }

  /// Collective. It is for a call that may not walk the state.
  const State& agreed(LateState& state) {
    const CallScope scope(&job().context);
    const State& made = state.get();
    job().context.comm.agree("make the state", state.failure.get());
    return made;
  }

  Stepped step_late(LateState& state, std::int64_t step, const Json& metrics, const Notes& notes,
                    StepLoop::Unread unread) {
    const CallScope scope(&job().context);
    return job().steps.step([&]() -> const State& { return state.get(); }, step, metrics, notes,
                            std::move(unread));
  }

  void log_late(std::int64_t step, nb::handle stats, nb::handle read) {
    const Json given = to_json(stats);
    job().local_steps().log(step, given, unread_from(read, given, {}));
  }

  [[nodiscard]] bool is_root() const { return job().context.comm.is_root(); }

  /// Ends it without a collective call.
  void release() { take(); }

  /// The same for a program that means to succeed, and so must hear of a save that has failed.
  void leave() {
    const auto last = take();
    if (!last) return;
    const CallScope scope(&last->context);
    last->steps.raise_background();
  }

  /// Ends it as a C++ exception would, without counting on the other ranks.
  void abandon() {
    struct Leaving {};
    try {
      const auto last = take();
      throw Leaving();
    } catch (const Leaving&) {
      return;
    }
  }

 private:
  std::unique_ptr<Job> take() {
    forget_if_inherited(job_);
    if (job_) CallScope::refuse_if_inside(&job_->context);
    return std::move(job_);
  }
};

/// `call(ckpt, state, step, metrics, notes, unread)` as a method for Python.
template <class Call>
auto at_step(Call call) {
  return [call](PythonCheckpointer& ckpt, nb::callable make_state, std::int64_t step,
                const nb::tuple& converters) {
    const auto note = [&](int index) {
      return ckpt.note_from(nb::cast<nb::callable>(converters[index]));
    };
    const Json metrics = note(0);
    const Json epoch = note(1);
    const Json extra = note(2);
    const Notes notes{
        epoch.is_null() ? std::nullopt : std::optional<std::int64_t>(epoch.get<std::int64_t>()),
        extra};
    auto unread = unread_from(converters[3](), metrics, extra);
    LateState state{std::move(make_state)};
    return without_gil([&] { return call(ckpt, state, step, metrics, notes, std::move(unread)); });
  };
}

/// Collective. A config that one rank cannot convert is an error on all.
void open(PythonCheckpointer* self, MPI_Fint handle, const std::string& run,
          const nb::dict& given) {
  const auto make_config = nb::cast<nb::callable>(given.attr("pop")("config"));
  Options options = options_from(given);
  FirstError refusal;
  refusal.attempt([&] { options.config = to_json(converted(make_config)); });
  const nb::gil_scoped_release released;
  MPI_Comm comm = MPI_Comm_f2c(handle);
  Comm(comm, options.transfer.timeout_seconds, options.log.level).agree("open", refusal.get());
  new (self) PythonCheckpointer(comm, run, options);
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
  nb::class_<Pending>(module, "Pending").def("wait", [](const Pending& pending) {
    return to_python(without_gil([&] { return pending.wait(); }));
  });
  const auto save = [](Self& ckpt, LateState& state, auto step, auto& metrics, auto& notes,
                       auto&&) { return ckpt.save(state.get(), step, metrics, notes); };
  const auto save_async = [](Self& ckpt, LateState& state, auto step, auto& metrics, auto& notes,
                             auto&&) { return ckpt.save_async(state.get(), step, metrics, notes); };
  nb::class_<Self>(module, "Checkpointer")
      .def("__init__", open)
      .def(
          "restore",
          [](Self& ckpt, nb::callable make_state, const nb::dict& init_from, const nb::dict& load) {
            const Resume resume{warm_start_from(init_from), load_from(load)};
            LateState state{std::move(make_state)};
            return described(without_gil([&] { return ckpt.restore(ckpt.agreed(state), resume); }));
          })
      .def("step", at_step(std::mem_fn(&Self::step_late)))
      .def("save",
           [call = at_step(save)](Self& ckpt, nb::callable make_state, std::int64_t step,
                                  const nb::tuple& converters) {
             return to_python(call(ckpt, std::move(make_state), step, converters));
           })
      // A save ends with its Checkpointer.
      .def("save_async", at_step(save_async), nb::keep_alive<0, 1>())
      .def("fence", &Checkpointer::fence, Unlocked())
      .def("wait", &Checkpointer::wait, Unlocked())
      .def("finish",
           [](Self& ckpt, nb::callable make_state) {
             LateState state{std::move(make_state)};
             without_gil([&] { ckpt.finish(ckpt.agreed(state)); });
           })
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
      .def("log", &Self::log_late, nb::arg(), nb::arg().none(), nb::arg().none())
      .def("is_root", &Self::is_root)
      .def("request_save", &Checkpointer::request_save)
      .def("request_stop", &Checkpointer::request_stop);
}

}  // namespace shardkeep::python
