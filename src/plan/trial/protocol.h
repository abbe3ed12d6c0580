#pragma once

#include <string>

#include "jit/kernel_source.h"
#include "support/strings.h"

// What a trial process can be asked: the first field of a request, then the others, and after the arrow the answer.
namespace tilewright::trial {

// The device's name, identity, key and driver version, then the driver's libraries that the parent has loaded.
constexpr const char* kOpen = "open";
// Problem line, config, and for each source its fingerprint and its binary -> the failure, or an empty text.
constexpr const char* kCheck = "check";

// Tells a child whose file was replaced by another build, with other arguments for the kernels, after the parent began.
inline std::string fingerprint_of(const KernelSource& source, const DeviceInfo& device) {
  return hash_text(translation_unit(source, device));
}

}  // namespace tilewright::trial
