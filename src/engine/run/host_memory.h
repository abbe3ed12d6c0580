#pragma once

#include "engine/run/model_builder.h"

// On `cpu` a tensor is resident only where it has been written. These keep that to what is in use, and change no
// result.
namespace tilewright {

// Before a weight is loaded: larger pages make it quicker to fill and to read.
void prefer_huge_pages(const Tensor& weight);

// After loading: gives the system the memory that loading freed, and all of the KV cache.
void trim_host_memory(const ModelBuilder& builder);

// How many pages of the KV cache may stay resident while no sequence holds them. If `megabytes` is negative, they
// get what is left of the 200 MB that a process may have beside its weights and the pages in use.
int64_t max_idle_pages(const ModelBuilder& builder, size_t workspace_bytes, int64_t megabytes);

// Gives the system the memory of these pages of the KV cache, which lose their contents.
void release_pages(const ModelBuilder& builder, Range pages);

}  // namespace tilewright
