// Goes before the mock driver of tests/backends/gpu, and gives it a small card whose work takes known times.
#include <cstddef>
#include <map>

namespace {

constexpr double kFillMicroseconds = 1e6;
constexpr double kCopiedBytesPerMicrosecond = 1e4;

// Each stream has its own clock, so that work on the wrong one goes unmeasured.
std::map<void*, double> clocks;
std::map<void*, double> events;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void mock_spend(void* stream, double microseconds) { clocks[stream] += microseconds; }

int cuDeviceTotalMem_v2(size_t* bytes, int) {
  *bytes = size_t{128} << 20;
  return 0;
}

int cuMemsetD8Async(void*, unsigned char, size_t, void* stream) {
  mock_spend(stream, kFillMicroseconds);
  return 0;
}

int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  __builtin_memcpy(to, from, bytes);
  mock_spend(stream, bytes / kCopiedBytesPerMicrosecond);
  return 0;
}

int cuEventRecord(void* event, void* stream) {
  events[event] = clocks[stream];
  return 0;
}

int cuEventElapsedTime(float* milliseconds, void* start, void* end) {
  *milliseconds = static_cast<float>((events.at(end) - events.at(start)) / 1e3);
  return 0;
}
}
#pragma GCC visibility pop
