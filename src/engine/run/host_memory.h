#pragma once

#include "backends/device.h"
#include "engine/run/model_builder.h"

// On `cpu` a tensor is resident only where it has been written. These keep that to what is in use, and change no
// result.
namespace tilewright {

// One allocation for all the weights that have no memory yet. Huge pages make them quicker to fill and to read, and a
// small or 4-bit matrix would not span one by itself.
class WeightPool {
 public:
  WeightPool(Device& device, const ModelBuilder& builder);

  // Once for each of those weights.
  void* take(const Tensor& weight);

 private:
  DeviceBuffer memory_;
  int64_t used_ = 0;
};

// After loading: gives the system the memory that loading freed, and all of the KV cache.
void trim_host_memory(const ModelBuilder& builder);

// How many pages of the KV cache may stay resident while no sequence holds them. If `megabytes` is negative, they
// get what is left of the 200 MB that a process may have beside its weights and the pages in use.
int64_t max_idle_pages(const ModelBuilder& builder, size_t workspace_bytes, int64_t megabytes);

// Gives the system the memory of these pages of the KV cache, which lose their contents.
void release_pages(const ModelBuilder& builder, Range pages);

}  // namespace tilewright
