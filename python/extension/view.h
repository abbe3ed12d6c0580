#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "dlpack.h"
#include "errors.h"
#include "torch.h"

namespace tilewright::python {

constexpr int kMaxRank = 5;  // one more than the library's, for a batch
constexpr int kWidestAccess = 16;
// Of a view that stands for a Python number, and has no memory yet.
constexpr dlpack::DataType kNumber{dlpack::kFloat, 64, 0};

// A caller's tensor. The caller keeps the object alive.
struct View {
  void* data = nullptr;
  dlpack::Device device{};  // kCpu, kCuda or kRocm
  dlpack::DataType dtype{};
  int rank = 0;  // 0 if there is no tensor; a scalar is read as one value
  std::array<int64_t, kMaxRank> shape;
  std::array<int64_t, kMaxRank> strides;
  bool writable = true;
  const Torch* torch = nullptr;             // if it is PyTorch's
  nb::object capsule;                       // holds the memory of any other library's tensor
  std::unique_ptr<std::byte[]> own_memory;  // of a copy on the host

  bool present() const { return rank != 0; }
  bool is_number() const { return dtype == kNumber; }
  int64_t elements() const;
  bool on_host() const { return device.type == dlpack::kCpu; }
  // The largest power of two, up to 16, that divides the address and all strides but the last.
  int alignment() const;
  bool last_dim_is_dense() const { return shape[rank - 1] <= 1 || strides[rank - 1] == 1; }
  tw_dtype library_dtype() const;  // 0 if it has none
  std::string dtype_name() const;
  std::string device_name() const;  // "cpu", "cuda:N" or "hip:N"
};

// `stream` is where the work will go, which a producer on a GPU is asked to wait for.
void read_view(nb::handle object, const Argument& argument, void* stream, View& view);
// Of a tensor that PyTorch has just made for us, which needs fewer checks.
void read_new_view(nb::handle object, const Argument& argument, void* stream, View& view);

struct ReleaseTensor {
  void operator()(dlpack::VersionedTensor* tensor) const { tensor->deleter(tensor); }
};
using OwnedTensor = std::unique_ptr<dlpack::VersionedTensor, ReleaseTensor>;

// Bytes from the allocator that `like` came from, with no Python object. Null if it offers no such call, or fails.
OwnedTensor allocate_bytes(nb::handle like, dlpack::Device device, int64_t bytes);

dlpack::DataType dtype_named(std::string_view name);
tw_dtype library_dtype_named(std::string_view name);
std::string_view name_of(tw_dtype dtype);

}  // namespace tilewright::python
