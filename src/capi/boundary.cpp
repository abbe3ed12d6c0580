#include "capi/boundary.h"

#include <array>
#include <new>
#include <span>
#include <string>

#include "plan/derive.h"

namespace tilewright::capi {
namespace {

// In the order of their public codes, from TW_BF16.
constexpr std::array kDTypes{DType::bf16,     DType::fp16,  DType::fp32,  DType::e4m3fn,
                             DType::e4m3fnuz, DType::int32, DType::int64, DType::uint8};

thread_local std::string message_storage;
thread_local const char* last_message = "";

tw_status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_input: return TW_ERROR_INVALID_ARGUMENT;
    case ErrorKind::unsupported: return TW_ERROR_UNSUPPORTED;
    case ErrorKind::compile: return TW_ERROR_COMPILE;
    case ErrorKind::device: return TW_ERROR_DEVICE;
    case ErrorKind::out_of_memory: return TW_ERROR_OUT_OF_MEMORY;
    case ErrorKind::io: return TW_ERROR_IO;
    case ErrorKind::internal: break;
  }
  return TW_ERROR_INTERNAL;
}

tw_status record(tw_status status, const char* message) noexcept {
  try {
    message_storage = message;
    last_message = message_storage.c_str();
  } catch (const std::bad_alloc&) {
    last_message = "the host is out of memory";
  }
  return status;
}

}  // namespace

tw_status record_current_exception() noexcept {
  try {
    throw;
  } catch (const WrongType& error) {
    return record(TW_ERROR_WRONG_TYPE, error.what());
  } catch (const Error& error) {
    return record(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return record(TW_ERROR_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return record(TW_ERROR_INTERNAL, error.what());
  } catch (...) {
    return record(TW_ERROR_INTERNAL, "an exception of an unknown type was thrown");
  }
}

void Argument::refuse(std::string_view fault, ErrorKind kind) const { fail(kind, "{}: {} {}", function, name, fault); }

void copy_struct(const void* given, void* copy, size_t known, const Argument& argument) {
  const size_t size = dereference(static_cast<const size_t*>(given), argument);
  // A struct is whole words with no padding, so that a field added later never lies where an older caller left junk.
  constexpr size_t kLargest = 4096;
  if (size == 0 || size > kLargest || size % sizeof(size_t) != 0) {
    argument.refuse(fmt::format("has a struct_size of {}; set it to the struct's sizeof", size));
  }
  const auto newer_fields = std::span(static_cast<const char*>(given), size).subspan(std::min(size, known));
  if (std::ranges::any_of(newer_fields, [](char byte) { return byte != 0; })) {
    argument.refuse(fmt::format("sets a field that is newer than this library, {}", tw_version()),
                    ErrorKind::unsupported);
  }
  std::memcpy(copy, given, std::min(size, known));
  if (size < known) std::memset(static_cast<char*>(copy) + size, 0, known - size);
}

Tensor read_tensor(const tw_tensor* given, const Argument& argument) {
  const tw_tensor view = read_struct(given, argument);
  if (view.dtype < TW_BF16 || view.dtype >= TW_BF16 + std::ssize(kDTypes)) {
    argument.refuse(fmt::format("has a dtype of {}, which is not a tw_dtype", view.dtype));
  }
  if (view.rank < 1 || view.rank > kMaxRank)
    argument.refuse(fmt::format("has a rank of {}; expected 1 to {}", view.rank, kMaxRank));
  if (view.shape == nullptr) argument.refuse("has a null shape");

  Tensor tensor{.data = view.data, .dtype = kDTypes[view.dtype - TW_BF16], .rank = view.rank};
  // Unsigned, because the extents are not checked until later.
  uint64_t dense_stride = 1;
  for (int dim = view.rank - 1; dim >= 0; --dim) {
    tensor.shape[dim] = view.shape[dim];
    tensor.strides[dim] = view.strides != nullptr ? view.strides[dim] : static_cast<int64_t>(dense_stride);
    dense_stride *= view.shape[dim];
  }
  return tensor;
}

tw_dtype to_public(DType type) { return TW_BF16 + (std::ranges::find(kDTypes, type) - kDTypes.begin()); }

}  // namespace tilewright::capi

const char* tw_last_error() { return tilewright::capi::last_message; }
