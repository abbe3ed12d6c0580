#pragma once

#include "templates/arch/emu/hooks.h"

// The host compiler's sanitizers call a function before each plain load and store, and at a few kinds of undefined
// behaviour. These definitions take the place of the sanitizers' run-time libraries. They stay hidden in the kernel's
// object, where they can't collide with a real sanitizer in the process.

#define TW_EMU_UNCHECKED __attribute__((noinline, no_sanitize("thread", "undefined")))
#define TW_EMU_RUNTIME extern "C" __attribute__((used, visibility("hidden"))) TW_EMU_UNCHECKED
#define TW_EMU_SITE __builtin_return_address(0)
#define TW_EMU_IS_LOCAL(address)                                                                        \
  ((reinterpret_cast<tw::uint64>(address) ^ reinterpret_cast<tw::uint64>(__builtin_frame_address(0))) < \
   tw::emu::kStackBytes)

namespace tw::emu {

#ifdef TW_HOPPER
constexpr bool kIsHopper = true;
#else
constexpr bool kIsHopper = false;
#endif

// Clang leaves out the elements of a local array, even if the array's address has escaped.
#ifdef __clang__
constexpr bool kReportsLocals = false;
#else
constexpr bool kReportsLocals = true;
#endif

static Hooks hooks;

// Reading the table in the kernel's own code would count as an access. As `const`, these calls leave loops.
template <auto Member>
TW_EMU_UNCHECKED __attribute__((const)) static auto hook() {
  return hooks.*Member;
}

template <auto Member>
TW_EMU_UNCHECKED __attribute__((const)) static auto hopper_hook() {
  return hooks.hopper.*Member;
}

template <int Bytes, auto Member>
TW_EMU_UNCHECKED __attribute__((const)) static auto sized_hook() {
  static_assert(Bytes == 1 || Bytes == 2 || Bytes == 4 || Bytes == 8 || Bytes == 16);
  return hooks.sized[__builtin_ctz(Bytes)].*Member;
}

}  // namespace tw::emu

// Only wgmma puts locals off limits.
#define TW_EMU_CHECK(start, bytes, writes, check_memory)                  \
  if (!TW_EMU_IS_LOCAL(start)) {                                          \
    check_memory;                                                         \
  } else if constexpr (tw::emu::kIsHopper) {                              \
    tw::emu::hooks.hopper.touch_local(start, bytes, writes, TW_EMU_SITE); \
  }

#define TW_EMU_CHECK_RANGE(start, bytes, writes) \
  TW_EMU_CHECK(start, bytes, writes, tw::emu::hooks.check_range(start, bytes, writes, TW_EMU_SITE))

#define TW_EMU_ACCESSES_OF(bytes)                                                                          \
  TW_EMU_RUNTIME void __tsan_read##bytes(void* at){                                                        \
      TW_EMU_CHECK(at, bytes, false,                                                                       \
                   tw::emu::hooks.sized[__builtin_ctz(bytes)].check_read(                                  \
                       at, TW_EMU_SITE))} TW_EMU_RUNTIME void __tsan_write##bytes(void* at) {              \
    TW_EMU_CHECK(at, bytes, true, tw::emu::hooks.sized[__builtin_ctz(bytes)].check_write(at, TW_EMU_SITE)) \
  }

TW_EMU_ACCESSES_OF(1)
TW_EMU_ACCESSES_OF(2)
TW_EMU_ACCESSES_OF(4)
TW_EMU_ACCESSES_OF(8)
TW_EMU_ACCESSES_OF(16)

// The two compilers report the copy of a struct in different ways.
#ifdef __clang__
#define TW_EMU_UNALIGNED_ACCESSES_OF(bytes)                                                            \
  TW_EMU_RUNTIME void __tsan_unaligned_read##bytes(void* at) { TW_EMU_CHECK_RANGE(at, bytes, false); } \
  TW_EMU_RUNTIME void __tsan_unaligned_write##bytes(void* at) { TW_EMU_CHECK_RANGE(at, bytes, true); }

TW_EMU_UNALIGNED_ACCESSES_OF(2)
TW_EMU_UNALIGNED_ACCESSES_OF(4)
TW_EMU_UNALIGNED_ACCESSES_OF(8)
TW_EMU_UNALIGNED_ACCESSES_OF(16)

TW_EMU_RUNTIME void* __tsan_memmove(void*, const void*, unsigned long) __attribute__((alias("memmove")));
TW_EMU_RUNTIME void* __tsan_memcpy(void*, const void*, unsigned long) __attribute__((alias("memmove")));
TW_EMU_RUNTIME void* __tsan_memset(void*, int, unsigned long) __attribute__((alias("memset")));
#else
TW_EMU_RUNTIME void __tsan_read_range(void* at, long bytes) { TW_EMU_CHECK_RANGE(at, bytes, false); }
TW_EMU_RUNTIME void __tsan_write_range(void* at, long bytes) { TW_EMU_CHECK_RANGE(at, bytes, true); }
#endif

TW_EMU_RUNTIME void* memmove(void* to, const void* from, unsigned long bytes) {
  TW_EMU_CHECK_RANGE(from, bytes, false);
  TW_EMU_CHECK_RANGE(to, bytes, true);
  return tw::emu::hooks.move(to, from, bytes);
}

extern "C" __attribute__((visibility("hidden"), alias("memmove"))) void* memcpy(void*, const void*, unsigned long);

TW_EMU_RUNTIME void* memset(void* to, int byte, unsigned long bytes) {
  TW_EMU_CHECK_RANGE(to, bytes, true);
  return tw::emu::hooks.fill(to, byte, bytes);
}

TW_EMU_RUNTIME void __tsan_init() {}

TW_EMU_RUNTIME void __ubsan_handle_out_of_bounds(void*, void*) {
  tw::emu::hooks.refuse("indexes an array out of its bounds", TW_EMU_SITE);
}

TW_EMU_RUNTIME void __ubsan_handle_divrem_overflow(void*, void*, void*) {
  tw::emu::hooks.refuse("divides an integer by zero", TW_EMU_SITE);
}

// The linker defines these.
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];
