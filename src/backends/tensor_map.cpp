#include "backends/tensor_map.h"

#include "backends/device.h"
#include "support/error.h"

namespace tilewright {
namespace {

const char* why_unencodable_dimension(const TensorMapDescription& description, int dim) {
  const int64_t size = description.sizes[dim];
  if (size < 1 || size > int64_t{1} << 32) return "each size must be from 1 to 2^32";
  if (description.box[dim] < 1 || description.box[dim] > 256) return "each side of the box must be from 1 to 256";
  if (dim == 0) return nullptr;
  const int64_t stride = description.strides[dim];
  if (stride < 0 || stride >= int64_t{1} << 40) return "each stride must be from 0 to below 2^40";
  return stride % 16 != 0 ? "each stride must be a multiple of 16 bytes" : nullptr;
}

}  // namespace

const char* why_unencodable(const TensorMapDescription& description) {
  const auto& [base, element_bytes, rank, sizes, strides, box, swizzle_bytes] = description;
  if (rank < 1 || rank > TensorMapDescription::kMaxDimensions) return "the rank must be from 1 to 5";
  if (element_bytes != 1 && element_bytes != 2 && element_bytes != 4) return "an element must have 1, 2 or 4 bytes";
  if (base == nullptr) return "the base must not be null";
  if (reinterpret_cast<uintptr_t>(base) % 16 != 0) return "the base must be aligned to 16 bytes";
  for (int dim = 0; dim < rank; ++dim) {
    if (const char* reason = why_unencodable_dimension(description, dim)) return reason;
  }
  const int row_bytes = box[0] * element_bytes;
  if (row_bytes % 16 != 0) return "a row of the box must be a multiple of 16 bytes";
  if (swizzle_bytes == 0) return nullptr;
  if (swizzle_bytes != 32 && swizzle_bytes != 64 && swizzle_bytes != 128) return "the swizzle must be 0, 32, 64 or 128";
  return row_bytes > swizzle_bytes ? "a row of the box must be no wider than the swizzle" : nullptr;
}

void require_encodable(const DeviceInfo& device, const TensorMapDescription& description) {
  if (!device.target.has(Feature::tma)) fail(ErrorKind::unsupported, "{} has no tensor maps", device.name);
  if (const char* reason = why_unencodable(description)) {
    fail(ErrorKind::invalid_input, "{}: cannot encode a tensor map: {}", device.name, reason);
  }
}

tw::TensorMap Device::encode(const TensorMapDescription&) {
  fail(ErrorKind::unsupported, "{} has no tensor maps", info().name);
}

}  // namespace tilewright
