#pragma once

#include "templates/common/types.h"

namespace tw {

// Tells the tensor memory accelerator (TMA) how a tensor lies, and which box of it one copy takes. Only the device that
// encoded it knows what its bits mean. It travels in a kernel's arguments, and is used where it lies there.
struct alignas(128) TensorMap {
  uint64 opaque[16];
};

}  // namespace tw
