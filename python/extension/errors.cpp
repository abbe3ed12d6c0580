#include "errors.h"

namespace tilewright::python {
namespace {

nb::object make_exception(const char* name, std::string_view message) {
  // The import may call the library, and so replace the message.
  const nb::str text = decoded(message);
  return nb::module_::import_("tilewright._errors").attr(name)(text);
}

const char* exception_for(tw_status status) {
  switch (status) {
    case TW_ERROR_INVALID_ARGUMENT: return "ArgumentError";
    case TW_ERROR_WRONG_TYPE: return "ArgumentTypeError";
    case TW_ERROR_UNSUPPORTED: return "UnsupportedError";
    case TW_ERROR_COMPILE: return "CompileError";
    case TW_ERROR_DEVICE: return "DeviceError";
    case TW_ERROR_OUT_OF_MEMORY: return "OutOfMemoryError";
    default: return "Error";
  }
}

}  // namespace

nb::str decoded(std::string_view text) {
  PyObject* result = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace");
  if (result == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(result);
}

void raise(nb::handle exception) {
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

void raise(const char* exception, const std::string& message) { raise(make_exception(exception, message)); }

nb::object last_failure(tw_status status) { return make_exception(exception_for(status), tw_last_error()); }

}  // namespace tilewright::python
