#include "engine/weights/gather.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/parallel.h"
#include "engine/weights/mapped_file.h"

namespace tilewright {
namespace {

template <int Bytes>
void copy_elements(const Tensor& from, const Tensor& to) {
  for (int64_t row = 0; row < from.shape[0]; ++row) {
    const std::byte* source = from.address(row);
    std::byte* target = to.address(row);
    const int64_t count = from.shape[1], stride = from.strides[1] * Bytes;
    for (int64_t i = 0; i < count; ++i) std::memcpy(target + i * Bytes, source + i * stride, Bytes);
  }
}

void copy(const Tensor& from, const Tensor& to) {
  const int size = size_of(from.dtype);
  if (from.strides[1] != 1) {
    return size == 1 ? copy_elements<1>(from, to) : size == 2 ? copy_elements<2>(from, to) : copy_elements<4>(from, to);
  }
  for (int64_t row = 0; row < from.shape[0]; ++row)
    std::memcpy(to.address(row), from.address(row), from.shape[1] * size);
}

}  // namespace

void gather(const Tensor& mapped, void* to, int threads) {
  // A few columns bring in the whole of their rows, so this goes in bands, and the host never holds much of the file.
  constexpr int64_t kBandBytes = 8 << 20;
  // Few enough stored rows that a transposing copy finds them in the cache.
  constexpr int64_t kTaskLines = 32;
  const int outer = mapped.strides[1] > mapped.strides[0] ? 1 : 0;
  const Tensor dense = Tensor::dense(to, mapped.dtype, {mapped.shape[0], mapped.shape[1]});
  const int64_t band = ceil_div(kBandBytes, mapped.strides[outer] * size_of(mapped.dtype));
  for (int64_t first = 0; first < mapped.shape[outer]; first += band) {
    const int64_t lines = std::min(band, mapped.shape[outer] - first);
    const Tensor from = mapped.slice(outer, first, lines);
    cpu::parallel_tasks(threads, ceil_div(lines, kTaskLines), from.elements(), [&](int64_t task, int) {
      const int64_t line = task * kTaskLines, count = std::min(kTaskLines, lines - line);
      copy(from.slice(outer, line, count), dense.slice(outer, first + line, count));
    });
    drop_from_memory(bytes_under(from));
  }
}

}  // namespace tilewright
