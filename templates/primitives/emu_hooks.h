#pragma once

#include "templates/common/types.h"

// What a kernel built for `emu` and the library (src/backends/emu) know of each other.
namespace tw::emu {

// Operands cross by value. A local whose address escaped would have every later access to it checked.
using Quad = uint32 __attribute__((vector_size(16)));
// A return address in the kernel's code, from which a report finds the source line.
using Site = const void*;

// Each thread's stack is aligned to its size, so an address alone tells whether it is one of the thread's locals.
constexpr uint64 kStackBytes = 256 << 10;

enum class MatrixOp { mma_bf16, mma_fp16, mma_e4m3fn, mfma_bf16, mfma_fp16, mfma_e4m3fnuz };

// Accesses of one size, at a multiple of that size.
struct SizedHooks {
  void (*check_read)(const void* from, Site site);
  void (*check_write)(const void* to, Site site);
  Quad (*load)(const void* from);
  void (*store)(void* to, Quad value);
};

// One that takes no Site is called by the kernel's own code, and uses its return address.
struct Hooks {
  int (*thread_index)();
  int (*block_index)();
  char* (*shared_memory)();

  SizedHooks sized[5];  // by log2 of the size
  void (*check_range)(const void* start, uint64 bytes, bool writes, Site site);
  void* (*move)(void* to, const void* from, uint64 bytes);
  void* (*fill)(void* to, int byte, uint64 bytes);
  void (*refuse)(const char* what, Site site);

  void (*block_barrier)();
  uint32 (*shuffle_xor)(uint32 value, int mask);
  int (*atomic_add)(int* counter, int amount);

  float (*exp2)(float x);
  float (*log2)(float x);
  float (*rsqrt)(float x);

  void (*require_sm_80)(const char* primitive);
  uint32 (*shared_address)(const void* pointer);
  void (*cp_async)(void* shared_to, const void* global_from, int bytes, int source_bytes);
  void (*cp_async_commit)();
  void (*cp_async_wait)(int pending);
  Quad (*ldmatrix_x4)(const void* shared_row, bool transpose);
  Quad (*multiply)(MatrixOp op, Quad a, Quad b, Quad sum);
};

// What the entry symbol names.
struct Kernel {
  int hooks_bytes;
  int args_bytes;
  int threads;
  int wave_size;
  Hooks* hooks;  // for the library to fill in
  void (*run_thread)(const void* args);
  // The loaded object, whose constants a thread may read.
  const char* image_begin;
  const char* image_end;
};

}  // namespace tw::emu
