// Reader, Run and Contents. Every call that can wait gives up the GIL.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "base/interrupt.hpp"
#include "base/secrets.hpp"
#include "catalog/lineage.hpp"
#include "interrupts.hpp"
#include "keywords.hpp"
#include "layout/replica_copies.hpp"
#include "store/s3/remote_run.hpp"

namespace shardkeep::python {
namespace {

using Bytes = nb::ndarray<std::uint8_t, nb::c_contig, nb::device::cpu>;

void heed_interrupts(std::int64_t /*done_bytes*/, std::int64_t /*total_bytes*/) {
  fail_if_interrupted();
}

}  // namespace

void bind_readers(nb::module_& module) {
  using Seconds = std::chrono::duration<double>;
  nb::class_<Reader>(module, "Reader")
      .def(
          "__init__",
          [](Reader* self, std::optional<MPI_Fint> comm, const std::string& address,
             const nb::dict& given) {
            const ReaderOptions options = reader_options_from(given);
            without_gil([&] {
              new (self) Reader(comm ? Reader(MPI_Comm_f2c(*comm), address, options)
                                     : Reader(address, options));
            });
          },
          nb::arg().none(), nb::arg(), nb::arg())
      .def("restore",
           [](Reader& reader, const State& state, const nb::dict& given) {
             const Load load = load_from(given);
             return described(without_gil([&] { return reader.restore(state, load); }));
           })
      .def("info",
           [](Reader& reader) { return described(without_gil([&] { return reader.info(); })); })
      .def("verify",
           [](Reader& reader) {
             return to_python(to_json(without_gil([&] { return reader.verify(heed_interrupts); })));
           })
      .def("wait_for_newer",
           [](Reader& reader, double seconds) {
             std::optional<Version> found;
             wait_with_handlers([&] { found = reader.wait_for_newer(Seconds(seconds)); });
             return found;
           })
      .def("wait_for_next",
           [](Reader& reader, double seconds, double hold_seconds) {
             std::optional<Version> found;
             wait_with_handlers(
                 [&] { found = reader.wait_for_next(Seconds(seconds), Seconds(hold_seconds)); });
             return found;
           })
      .def(
          "pin", [](Reader& reader, double seconds) { reader.pin(Seconds(seconds)); }, Unlocked())
      .def("unpin", &Reader::unpin, Unlocked())
      .def("attach_metrics", [](Reader& reader, nb::handle given) {
        const Json metrics = to_json(given);
        without_gil([&] { reader.attach_metrics(metrics); });
      });

  nb::class_<Run>(module, "Run")
      .def("__init__",
           [](Run* self, const std::string& folder, const nb::dict& given) {
             const ReaderOptions options = reader_options_from(given);
             new (self) Run(folder, options.log, options.s3);
           })
      .def("list",
           [](const Run& run) {
             Json all = Json::array();
             for (const Listing& one : without_gil([&] { return run.list(); }))
               all.push_back(to_json(one));
             return to_python(all);
           })
      .def("verify", [](const Run& run, const std::string& selector) {
        return to_python(
            to_json(without_gil([&] { return run.verify(selector, heed_interrupts); })));
      });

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
      .def("drifted",
           [](const Contents& contents, const std::string& component) {
             return to_python(drifted_tensors(contents.info(), component));
           })
      .def("require_equal_replicas",
           [](const Contents& contents, const std::string& component) {
             require_equal_replicas(contents.info(), component);
           })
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
          [](const Contents& contents, std::size_t tensor, std::int64_t offset, const Bytes& out) {
            without_gil([&] {
              contents.read(contents.info().tensors.at(tensor).key, offset,
                            std::as_writable_bytes(std::span(out.data(), out.size())));
            });
          },
          nb::arg(), nb::arg(), nb::arg().noconvert())
      .def(
          "read_slices",
          [](const Contents& contents, std::size_t tensor,
             const std::vector<std::tuple<std::int64_t, std::int64_t, std::int64_t>>& given,
             const Bytes& out) {
            std::vector<Slice> slices;
            slices.reserve(given.size());
            for (const auto& [start, count, step] : given) slices.push_back({start, count, step});
            without_gil([&] {
              contents.read_slices(contents.info().tensors.at(tensor).key, slices,
                                   std::as_writable_bytes(std::span(out.data(), out.size())));
            });
          },
          nb::arg(), nb::arg(), nb::arg().noconvert());
  module.def("is_ahead",
             [](const std::string& other, const std::string& own, const nb::dict& given) {
               const S3 s3 = reader_options_from(given).s3;
               return without_gil([&] {
                 return is_ahead(Catalog(paths_of_run(other, s3)), Catalog(paths_of_run(own, s3)));
               });
             });
  module.def("without_secrets",
             [](nb::handle config) { return to_python(without_secrets(to_json(config))); });
  module.def("parse_stored",
             [](const std::string& text) { return to_python(decode(Json::parse(text))); });
}

}  // namespace shardkeep::python
