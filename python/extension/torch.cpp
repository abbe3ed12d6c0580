#include "torch.h"

#include <cstdint>

#include "view.h"

namespace tilewright::python {
namespace {

nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

// These two run several times for each tensor, so they skip nanobind's checks.
nb::object invoke(nb::handle method, nb::handle self) {
  PyObject* const argument = self.ptr();
  return owned(PyObject_Vectorcall(method.ptr(), &argument, 1, nullptr));
}

uint64_t as_unsigned(nb::handle integer) {
  const uint64_t value = PyLong_AsSize_t(integer.ptr());
  if (value == SIZE_MAX && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

// From the first element to the end of the last. PyTorch has no negative strides.
uint64_t extent_bytes(const View& view) {
  uint64_t elements = 1;
  for (int dim = 0; dim < view.rank; ++dim) {
    if (view.shape[dim] == 0) return 0;
    elements += static_cast<uint64_t>(view.shape[dim] - 1) * view.strides[dim];
  }
  return elements * view.dtype.bits * view.dtype.lanes / 8;
}

}  // namespace

const Torch& Torch::get() {
  // The import may release the GIL, so it comes before the static's guard.
  const nb::object module = nb::module_::import_("tilewright._torch");
  static const Torch* torch = nullptr;
  if (torch == nullptr) {
    torch = new Torch{.describe = module.attr("describe"),
                      .current_stream = module.attr("current_stream"),
                      .is_grad_enabled = module.attr("is_grad_enabled"),
                      .increment_versions = module.attr("increment_versions"),
                      .has_tangent = module.attr("has_tangent"),
                      .forward_ad = module.attr("forward_ad"),
                      .cast = module.attr("cast"),
                      .filled = module.attr("filled"),
                      .untyped_storage = module.attr("untyped_storage"),
                      .is_neg = module.attr("is_neg"),
                      .data_ptr = module.attr("data_ptr"),
                      .nbytes = module.attr("nbytes"),
                      .requires_grad = interned("requires_grad"),
                      .current_level = interned("_current_level")};
  }
  return *torch;
}

void Torch::require_plain_memory(nb::handle tensor, const View& view, const Argument& argument) const {
  const uint64_t extent = extent_bytes(view);
  if (extent == 0) return;
  uint64_t start = 0, size = 0;
  try {
    const nb::object storage = invoke(untyped_storage, tensor);
    start = as_unsigned(invoke(data_ptr, storage));
    size = as_unsigned(invoke(nbytes, storage));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) throw;
    argument.refuse("has no memory of its own, like a zero tensor or one inside a torch.func transform");
  }
  const uint64_t offset = reinterpret_cast<uintptr_t>(view.data) - start;
  if (start == 0 || offset > size || extent > size - offset) {
    argument.refuse(fmt::format("lies outside its storage of {} bytes, which was released or shrunk", size));
  }
  if (invoke(is_neg, tensor).is(Py_True)) argument.refuse("is negated lazily; call resolve_neg() on it");
}

}  // namespace tilewright::python
