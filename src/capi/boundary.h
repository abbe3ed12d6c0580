#pragma once

#include <tilewright/tilewright.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "core/tensor.h"
#include "support/error.h"

// What every entry point does with its arguments and its errors.
namespace tilewright::capi {

// Call it in a catch block. It keeps the message for tw_last_error.
tw_status record_current_exception() noexcept;

template <class Action>
tw_status guarded(const Action& action) noexcept {
  try {
    action();
    return TW_OK;
  } catch (...) {
    return record_current_exception();
  }
}

// Names an argument in errors: "tw_gemm: args ...".
struct Argument {
  std::string_view function;
  std::string_view name;

  [[noreturn]] void refuse(std::string_view fault, ErrorKind kind = ErrorKind::invalid_input) const;
};

template <class T>
T& dereference(T* pointer, const Argument& argument) {
  if (pointer == nullptr) argument.refuse("is null");
  return *pointer;
}

// Copies a caller's struct, which an older or a newer header may have declared, into `known` bytes. Missing fields are
// zero. Throws if its struct_size is absurd, or if it sets anything past those bytes.
void copy_struct(const void* given, void* copy, size_t known, const Argument& argument);

template <class Struct>
Struct read_struct(const Struct* given, const Argument& argument) {
  if (dereference(given, argument).struct_size == sizeof(Struct)) return *given;
  Struct copy;
  copy_struct(given, &copy, sizeof copy, argument);
  return copy;
}

Tensor read_tensor(const tw_tensor* given, const Argument& argument);
tw_dtype to_public(DType type);

}  // namespace tilewright::capi
