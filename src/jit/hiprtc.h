#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "jit/compiler.h"
#include "jit/rtc.h"

namespace tilewright {

// At most one, since a second copy of LLVM in a process would clash with the first.
Compilers find_hiprtc();
std::vector<std::string> hiprtc_options(const Target& target);

// The code object manager, which is the compiler behind hipRTC.
struct ComgrApi {
  EntryPoint<void(size_t* major, size_t* minor)> version;
  EntryPoint<int(size_t*)> isa_count;
  EntryPoint<int(size_t index, const char**)> isa_name;
};

// A test compares each member (of RtcCalls and ComgrApi) with the declaration of its symbol in AMD's headers.
#define TW_HIPRTC_ENTRY_POINTS(X)      \
  X(error_text, hiprtcGetErrorString)  \
  X(create, hiprtcCreateProgram)       \
  X(destroy, hiprtcDestroyProgram)     \
  X(compile, hiprtcCompileProgram)     \
  X(log_size, hiprtcGetProgramLogSize) \
  X(log, hiprtcGetProgramLog)          \
  X(code_size, hiprtcGetCodeSize)      \
  X(code, hiprtcGetCode)

#define TW_COMGR_ENTRY_POINTS(X)        \
  X(version, amd_comgr_get_version)     \
  X(isa_count, amd_comgr_get_isa_count) \
  X(isa_name, amd_comgr_get_isa_name)

}  // namespace tilewright
