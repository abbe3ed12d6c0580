#pragma once

#include <cstdint>

// The parts of DLPack's ABI, up to 1.3, that a consumer needs. Distributions package only versions before 1.0.
namespace tilewright::dlpack {

constexpr uint32_t kMajorVersion = 1;
constexpr uint32_t kMinorVersion = 3;

constexpr int32_t kCpu = 1, kCuda = 2, kCudaHost = 3, kRocm = 10, kRocmHost = 11, kCudaManaged = 13;
constexpr uint8_t kInt = 0, kUnsigned = 1, kFloat = 2, kBfloat = 4, kE4m3fn = 10, kE4m3fnuz = 11, kE5m2 = 12;
constexpr uint64_t kReadOnly = 1, kIsCopied = 2;

struct Version {
  uint32_t major, minor;
};

struct Device {
  int32_t type, id;
  bool operator==(const Device&) const = default;
};

struct DataType {
  uint8_t code, bits;
  uint16_t lanes;
  bool operator==(const DataType&) const = default;
};

struct Tensor {
  void* data;
  Device device;
  int32_t rank;
  DataType dtype;
  const int64_t* shape;
  const int64_t* strides;  // in elements; null means dense
  uint64_t byte_offset;
};

// What a capsule named "dltensor_versioned" holds. One named "dltensor" begins with a Tensor.
struct VersionedTensor {
  Version version;
  void* context;
  void (*deleter)(VersionedTensor*);
  uint64_t flags;
  Tensor tensor;
};

// What a type's __dlpack_c_exchange_api__ holds.
struct ExchangeApi {
  Version version;
  void* previous_api;
  // Reads the prototype's device, dtype and shape. It calls `set_error` unless it returns 0.
  int (*allocate)(Tensor* prototype, VersionedTensor** made, void* context,
                  void (*set_error)(void* context, const char* kind, const char* message));
  void* export_owned;
  void* import_owned;
  int (*borrow)(void* object, Tensor* tensor);  // may be null; sets a Python error unless it returns 0
  void* current_stream;
};

}  // namespace tilewright::dlpack
