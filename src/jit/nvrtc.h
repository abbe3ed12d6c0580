#pragma once

#include <string>
#include <vector>

#include "jit/compiler.h"
#include "jit/rtc.h"

namespace tilewright {

Compilers find_nvrtc();
std::vector<std::string> nvrtc_options(const Target& target);

struct NvrtcApi : RtcCalls {
  EntryPoint<int(int* major, int* minor)> version;
  EntryPoint<int(int*)> arch_count;
  EntryPoint<int(int*)> archs;
};

// A test compares each member with the declaration of its symbol in nvrtc.h.
#define TW_NVRTC_ENTRY_POINTS(X)           \
  X(error_text, nvrtcGetErrorString)       \
  X(create, nvrtcCreateProgram)            \
  X(destroy, nvrtcDestroyProgram)          \
  X(compile, nvrtcCompileProgram)          \
  X(log_size, nvrtcGetProgramLogSize)      \
  X(log, nvrtcGetProgramLog)               \
  X(code_size, nvrtcGetCUBINSize)          \
  X(code, nvrtcGetCUBIN)                   \
  X(version, nvrtcVersion)                 \
  X(arch_count, nvrtcGetNumSupportedArchs) \
  X(archs, nvrtcGetSupportedArchs)

}  // namespace tilewright
