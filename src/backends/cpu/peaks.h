#pragma once

#include "core/device_info.h"

// The two limits of a roofline, measured on the threads of a `cpu` device. Each takes under a second, and is the best
// of several passes.
namespace tilewright::cpu {

// Bytes per second, from a buffer much larger than the caches.
double measure_read_bandwidth(const DeviceInfo& device);

// Operations per second, of which a multiply-add is two. All types multiply in fp32, except bf16 where the processor
// has a dot product for it.
double measure_peak_flops(const DeviceInfo& device, DType multiplied = DType::fp32);

}  // namespace tilewright::cpu
