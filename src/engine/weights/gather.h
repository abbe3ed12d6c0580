#pragma once

#include "core/tensor.h"

namespace tilewright {

// Copies a matrix out of a MappedFile, where it has any strides and alignment, to dense rows. What it reads of the file
// doesn't stay in memory.
void gather(const Tensor& mapped, void* to, int threads);

}  // namespace tilewright
