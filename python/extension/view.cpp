#include "view.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <unordered_map>

namespace tilewright::python {
namespace {

using namespace nb::literals;

struct KnownType {
  dlpack::DataType dtype;
  tw_dtype in_library;
  std::string_view name;
};

constexpr std::array<KnownType, 8> kKnownTypes{{{{dlpack::kBfloat, 16, 1}, TW_BF16, "bf16"},
                                                {{dlpack::kFloat, 32, 1}, TW_FP32, "fp32"},
                                                {{dlpack::kInt, 32, 1}, TW_INT32, "int32"},
                                                {{dlpack::kE4m3fn, 8, 1}, TW_E4M3FN, "e4m3fn"},
                                                {{dlpack::kFloat, 16, 1}, TW_FP16, "fp16"},
                                                {{dlpack::kE4m3fnuz, 8, 1}, TW_E4M3FNUZ, "e4m3fnuz"},
                                                {{dlpack::kInt, 64, 1}, TW_INT64, "int64"},
                                                {{dlpack::kUnsigned, 8, 1}, TW_UINT8, "uint8"}}};

const KnownType* find_known(dlpack::DataType dtype) {
  const auto* found = std::ranges::find(kKnownTypes, dtype, &KnownType::dtype);
  return found != kKnownTypes.end() ? found : nullptr;
}

// How the tensors of one Python type are read.
struct Producer {
  nb::object type;  // held, so that no other type takes its address
  const Torch* torch = nullptr;
  int (*borrow)(void*, dlpack::Tensor*) = nullptr;
  decltype(dlpack::ExchangeApi::allocate) allocate = nullptr;
  bool is_wrapper = false;  // such as a DTensor, whose address is made up
  bool is_immutable = false;
  bool is_number = false;
};

Producer classify(nb::handle type) {
  Producer producer{.type = nb::borrow(type)};
  const nb::object types = nb::module_::import_("tilewright._types");
  producer.is_immutable = nb::cast<bool>(types.attr("is_immutable_type")(type));
  producer.is_number = nb::cast<bool>(types.attr("is_number_type")(type));
  if (!nb::cast<bool>(types.attr("is_torch_type")(type))) return producer;
  producer.torch = &Torch::get();
  producer.is_wrapper = nb::cast<bool>(nb::module_::import_("tilewright._torch").attr("is_wrapper")(type));
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) != 0) {
    const auto* api = static_cast<const dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
    if (api->version.major == dlpack::kMajorVersion) {
      producer.borrow = api->borrow;
      producer.allocate = api->allocate;
    }
  }
  return producer;
}

const Producer& producer_of(nb::handle object) {
  // The GIL guards it. It is never destroyed, since Python is gone by then.
  static auto& producers = *new std::unordered_map<PyObject*, Producer>;
  static const Producer* last = nullptr;
  const nb::handle type = object.type();
  if (last != nullptr && last->type.is(type)) return *last;
  auto found = producers.find(type.ptr());
  if (found == producers.end()) found = producers.emplace(type.ptr(), classify(type)).first;
  last = &found->second;
  return *last;
}

dlpack::Device place_of(dlpack::Device device, const Argument& argument) {
  switch (device.type) {
    case dlpack::kCpu:
    case dlpack::kCudaHost:
    case dlpack::kRocmHost: return {dlpack::kCpu, 0};
    case dlpack::kCuda:
    case dlpack::kCudaManaged: return {dlpack::kCuda, device.id};
    case dlpack::kRocm: return device;
    default:
      argument.refuse(fmt::format("is on DLPack's device type {}; expected the host, CUDA or ROCm", device.type));
  }
}

void copy_fields(const dlpack::Tensor& tensor, const Argument& argument, View& view) {
  if (tensor.rank < 0 || tensor.rank > kMaxRank) {
    argument.refuse(fmt::format("has {} dimensions, which is too many", tensor.rank));
  }
  view.data = tensor.data == nullptr ? nullptr : static_cast<char*>(tensor.data) + tensor.byte_offset;
  view.device = place_of(tensor.device, argument);
  view.dtype = tensor.dtype;
  view.rank = std::max(tensor.rank, 1);
  view.shape[0] = view.strides[0] = 1;
  int64_t dense_stride = 1;
  for (int dim = tensor.rank - 1; dim >= 0; --dim) {
    view.shape[dim] = tensor.shape[dim];
    view.strides[dim] = tensor.strides != nullptr ? tensor.strides[dim] : dense_stride;
    dense_stride *= tensor.shape[dim];
  }
}

[[noreturn]] void refuse_export(const nb::python_error& error, const Argument& argument) {
  const std::string reason = nb::str(error.value()).c_str();
  argument.refuse("cannot be read through DLPack: " + reason.substr(0, reason.find('\n')));
}

template <class Action>
auto exported(const Argument& argument, const Action& action) {
  try {
    return action();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    refuse_export(error, argument);
  }
}

void read_borrowed(nb::handle object, const Producer& producer, const Argument& argument, View& view) {
  dlpack::Tensor tensor{};
  if (producer.borrow(object.ptr(), &tensor) != 0) refuse_export(nb::python_error(), argument);
  copy_fields(tensor, argument, view);
}

// For a PyTorch without the exchange API, whose __dlpack__ is slow and may not know FP8.
void read_described(nb::handle object, const Torch& torch, const Argument& argument, View& view) {
  const auto fields = nb::cast<nb::tuple>(exported(argument, [&] { return torch.describe(object); }));
  const auto given_shape = nb::cast<nb::tuple>(fields[0]), given_strides = nb::cast<nb::tuple>(fields[1]);
  // copy_fields refuses a larger rank before it reads these.
  std::array<int64_t, kMaxRank> shape{}, strides{};
  for (size_t dim = 0; dim < std::min(given_shape.size(), shape.size()); ++dim) {
    shape[dim] = nb::cast<int64_t>(given_shape[dim]);
    strides[dim] = nb::cast<int64_t>(given_strides[dim]);
  }
  copy_fields({.data = std::bit_cast<void*>(nb::cast<uintptr_t>(fields[2])),
               .device = {nb::cast<int32_t>(fields[3]), nb::cast<int32_t>(fields[4])},
               .rank = static_cast<int32_t>(given_shape.size()),
               .dtype = {nb::cast<uint8_t>(fields[5]), nb::cast<uint8_t>(fields[6]), 1},
               .shape = shape.data(),
               .strides = strides.data()},
              argument, view);
}

void read_torch(nb::handle object, const Producer& producer, const Argument& argument, View& view) {
  producer.borrow != nullptr ? read_borrowed(object, producer, argument, view)
                             : read_described(object, *producer.torch, argument, view);
}

nb::object export_capsule(nb::handle object, void* stream) {
  nb::dict options;
  // With no stream, a producer assumes the default one, which is what null means to the drivers.
  if (stream != nullptr) {
    const int type = nb::cast<int>(nb::int_(object.attr("__dlpack_device__")()[0]));
    const bool has_streams = type == dlpack::kCuda || type == dlpack::kCudaManaged || type == dlpack::kRocm;
    if (has_streams) options["stream"] = reinterpret_cast<uintptr_t>(stream);
  }
  const nb::object method = object.attr("__dlpack__");
  try {
    return method("max_version"_a = nb::make_tuple(dlpack::kMajorVersion, dlpack::kMinorVersion), "copy"_a = false,
                  **options);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return method(**options);  // a producer from before DLPack 1.0
}

// The capsule is only borrowed: it keeps its name, so its own destructor releases the tensor.
void read_capsule(const Argument& argument, View& view) {
  const auto contents = [&](const char* name) {
    return PyCapsule_IsValid(view.capsule.ptr(), name) != 0 ? PyCapsule_GetPointer(view.capsule.ptr(), name) : nullptr;
  };
  if (const auto* tensor = static_cast<const dlpack::Tensor*>(contents("dltensor"))) {
    return copy_fields(*tensor, argument, view);
  }
  const auto* versioned = static_cast<const dlpack::VersionedTensor*>(contents("dltensor_versioned"));
  if (versioned == nullptr) argument.refuse_type("gave no DLPack capsule, or one that was already used");
  if (versioned->version.major != dlpack::kMajorVersion) {
    argument.refuse(fmt::format("uses DLPack {}, which is too new", versioned->version.major), "UnsupportedError");
  }
  view.writable = (versioned->flags & (dlpack::kReadOnly | dlpack::kIsCopied)) == 0;
  copy_fields(versioned->tensor, argument, view);
}

}  // namespace

int64_t View::elements() const {
  return std::reduce(shape.begin(), shape.begin() + rank, int64_t{1}, std::multiplies());
}

int View::alignment() const {
  uint64_t all = reinterpret_cast<uintptr_t>(data) | kWidestAccess;
  for (int dim = 0; dim < rank; ++dim) {
    if (shape[dim] == 0) return kWidestAccess;
    if (shape[dim] > 1 && dim + 1 < rank) all |= static_cast<uint64_t>(strides[dim]) * (dtype.bits / 8);
  }
  return 1 << std::countr_zero(all);
}

tw_dtype View::library_dtype() const {
  const KnownType* known = find_known(dtype);
  return known != nullptr ? known->in_library : 0;
}

std::string View::dtype_name() const {
  if (const KnownType* known = find_known(dtype)) return std::string(known->name);
  if (is_number()) return "number";
  if (dtype == dlpack::DataType{dlpack::kE5m2, 8, 1}) return "e5m2";
  if (dtype.lanes == 1 && dtype.code <= dlpack::kFloat) {
    return fmt::format("{}{}", std::array{"int", "uint", "fp"}[dtype.code], dtype.bits);
  }
  return fmt::format("of another {}-bit type", dtype.bits * dtype.lanes);
}

std::string View::device_name() const {
  return on_host() ? "cpu" : fmt::format("{}:{}", device.type == dlpack::kCuda ? "cuda" : "hip", device.id);
}

void read_view(nb::handle object, const Argument& argument, void* stream, View& view) {
  const Producer& producer = producer_of(object);
  view.torch = producer.torch;
  if (producer.is_wrapper) {
    argument.refuse_type(
        fmt::format("is of type {}, which wraps a tensor; expected that tensor", nb::inst_name(object).c_str()));
  }
  if (producer.torch != nullptr) {
    read_torch(object, producer, argument, view);
    return producer.torch->require_plain_memory(object, view, argument);
  }
  if (producer.is_number) {
    view.dtype = kNumber;
    view.rank = 1;
    view.shape[0] = view.strides[0] = 1;
    return;
  }
  if (PyCapsule_CheckExact(object.ptr())) {
    view.capsule = nb::borrow(object);
  } else if (nb::hasattr(object, "__dlpack__")) {
    view.capsule = exported(argument, [&] { return export_capsule(object, stream); });
  } else {
    argument.refuse_type(fmt::format("is of type {}; expected a tensor", nb::inst_name(object).c_str()));
  }
  read_capsule(argument, view);
  view.writable &= !producer.is_immutable;
}

void read_new_view(nb::handle object, const Argument& argument, void* stream, View& view) {
  const Producer& producer = producer_of(object);
  if (producer.torch == nullptr || producer.is_wrapper) return read_view(object, argument, stream, view);
  view.torch = producer.torch;
  read_torch(object, producer, argument, view);
  // A torch.func transform wraps even new tensors, which then have no memory.
  if (view.data == nullptr) producer.torch->require_plain_memory(object, view, argument);
}

OwnedTensor allocate_bytes(nb::handle like, dlpack::Device device, int64_t bytes) {
  const auto allocate = producer_of(like).allocate;
  dlpack::Tensor prototype{.device = device, .rank = 1, .dtype = {dlpack::kUnsigned, 8, 1}, .shape = &bytes};
  dlpack::VersionedTensor* made = nullptr;
  const auto ignore_error = [](void*, const char*, const char*) {};
  if (allocate == nullptr || allocate(&prototype, &made, nullptr, ignore_error) != 0) return nullptr;
  OwnedTensor tensor(made);
  return made->tensor.data != nullptr && made->tensor.byte_offset == 0 ? std::move(tensor) : nullptr;
}

dlpack::DataType dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kKnownTypes, name, &KnownType::name);
  if (found == kKnownTypes.end()) throw nb::value_error("no such dtype");
  return found->dtype;
}

tw_dtype library_dtype_named(std::string_view name) { return find_known(dtype_named(name))->in_library; }

std::string_view name_of(tw_dtype dtype) { return std::ranges::find(kKnownTypes, dtype, &KnownType::in_library)->name; }

}  // namespace tilewright::python
