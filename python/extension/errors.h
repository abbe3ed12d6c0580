#pragma once

#include <fmt/core.h>
#include <nanobind/nanobind.h>
#include <tilewright/tilewright.h>

#include <string>
#include <string_view>

namespace tilewright::python {

namespace nb = nanobind;

// Raises the exception of that name in tilewright._errors.
[[noreturn]] void raise(const char* exception, const std::string& message);

// The exception for the library's last failure on this thread.
nb::object last_failure(tw_status status);
[[noreturn]] void raise(nb::handle exception);

// Runs a call of the library without the GIL, which its log callback may need on another thread.
template <class Action>
tw_status without_gil(const Action& action) {
  const nb::gil_scoped_release released;
  return action();
}

template <class Action>
void check_without_gil(const Action& action) {
  if (const tw_status status = without_gil(action); status != TW_OK) raise(last_failure(status));
}

// The result of a CPython function that returns a new reference, or null with an error set.
inline nb::object owned(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// The library's text may quote any bytes.
nb::str decoded(std::string_view text);

// Names an argument in errors: "gemm: a ...".
struct Argument {
  std::string_view function;
  std::string_view name;

  [[noreturn]] void refuse(std::string_view fault, const char* exception = "ArgumentError") const {
    raise(exception, fmt::format("{}: {} {}", function, name, fault));
  }
  [[noreturn]] void refuse_type(std::string_view fault) const { refuse(fault, "ArgumentTypeError"); }
};

}  // namespace tilewright::python
