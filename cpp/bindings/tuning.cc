// What the compiler builds a TunedProgram with. None of it is public.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>
#include <pybind11/typing.h>

#include "bindings/bindings.h"
#include "bindings/gil.h"
#include "kernels/isa.h"
#include "ops/low_rank.h"
#include "ops/tuned_program.h"

namespace ortgen::bindings {
namespace {

using ReadTensor = py::typing::Callable<py::object(py::int_)>;

// Takes the GIL, and so does freeing the result.
SourceTensor read_tensor(const ReadTensor& read, size_t reference) {
  WithGil locked;
  const std::shared_ptr<py::array> array(new py::array(call_python(read, reference)), [](py::array* held) {
    WithGil relocked;
    delete held;
  });
  if (!(array->flags() & py::array::c_style)) throw std::logic_error("a tensor is not contiguous");
  return {{static_cast<const std::byte*>(array->data()), static_cast<size_t>(array->nbytes())}, array};
}

std::shared_ptr<TunedProgram> build_program(const std::string& description, const ReadTensor& read, size_t threads) {
  WithoutGil unlocked;
  return std::make_shared<TunedProgram>(
      description, [&](size_t reference) { return read_tensor(read, reference); }, threads);
}

using FloatMatrix = py::array_t<float, py::array::c_style>;

void add_update(LowRankAdapter& adapter, const std::string& product, size_t column, const FloatMatrix& down,
                const FloatMatrix& up, bool narrow) {
  const auto factor = [](const FloatMatrix& matrix) {
    return LowRankAdapter::Factor{matrix.data(), static_cast<size_t>(matrix.shape(0)),
                                  static_cast<size_t>(matrix.shape(1))};
  };
  adapter.add(product, column, factor(down), factor(up), narrow);
}

}  // namespace

void bind_tuning(py::module_& module) {
  py::class_<LowRankAdapter, std::shared_ptr<LowRankAdapter>>(module, "LowRankAdapter",
                                                              "A LoRA adapter's weights, packed for the kernels.")
      .def(py::init<>())
      .def("add", &add_update, py::arg("product"), py::arg("column"), py::arg("down"), py::arg("up"),
           py::arg("narrow"));

  py::class_<TunedProgram, std::shared_ptr<TunedProgram>>(module, "TunedProgram",
                                                          "The weights and regions behind a rewritten graph.")
      .def(py::init(&build_program), py::arg("description"), py::arg("read"), py::arg("threads"),
           "`description` is JSON, and `read` gives the array of each tensor that it refers to by number.")
      .def(
          "set_default_adapter",
          [](TunedProgram& program, std::shared_ptr<LowRankAdapter> adapter) { program.set_default_adapter(adapter); },
          py::arg("adapter"))
      .def_property_readonly("instruction_set",
                             [](const TunedProgram& program) { return std::string(program.kernels().name); })
      .def_property_readonly(
          "paged", [](const TunedProgram& program) { return program.paged(); },
          "Whether attention is ours too, with a paged cache.");

  module.def(
      "instruction_sets",
      [] {
        std::vector<std::string> names;
        for (const kernels::Kernels* supported : kernels::supported()) names.emplace_back(supported->name);
        return names;
      },
      "The values of ORTGEN_ISA that this CPU can run, fastest first.");
}

}  // namespace ortgen::bindings
