#pragma once

// Hopper's matrix instruction. Four aligned waves, a warpgroup, multiply together while they go on with other work.
namespace tw {

// Goes before a warpgroup's first wgmma, and between any other use of a register and a wgmma that uses it.
TW_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

TW_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for this wave's part of all groups but the last `Pending`. Until then their registers are off limits, and their
// shared memory must not change.
template <int Pending>
TW_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// No instruction: it stops the compiler from moving a use of these registers past it. Accumulators need it after
// wgmma_wait, and registers that other code has written need it before wgmma_fence.
template <int Count>
TW_DEVICE void pin_registers(float (&values)[Count]) {
  TW_UNROLL
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(values[i])::"memory");
}
TW_DEVICE void pin_registers(Words<16>& words) {
  TW_UNROLL
  for (uint32& word : words.word) asm volatile("" : "+r"(word)::"memory");
}

// An asm statement must spell out each of its registers. These list an accumulator of N columns.
// clang-format off
#define TW_FOUR(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define TW_NAMES_8 "%0, %1, %2, %3"
#define TW_NAMES_16 TW_NAMES_8 ", %4, %5, %6, %7"
#define TW_NAMES_32 TW_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define TW_NAMES_48 TW_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define TW_NAMES_64 TW_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define TW_NAMES_80 TW_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define TW_NAMES_96 TW_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define TW_NAMES_112 TW_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define TW_NAMES_128 TW_NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define TW_NAMES_144 TW_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define TW_NAMES_160 TW_NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define TW_NAMES_176 TW_NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define TW_NAMES_192 TW_NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define TW_NAMES_208 TW_NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define TW_NAMES_224 TW_NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define TW_NAMES_240 TW_NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define TW_NAMES_256 TW_NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define TW_ACC_8 TW_FOUR(0)
#define TW_ACC_16 TW_ACC_8, TW_FOUR(4)
#define TW_ACC_32 TW_ACC_16, TW_FOUR(8), TW_FOUR(12)
#define TW_ACC_48 TW_ACC_32, TW_FOUR(16), TW_FOUR(20)
#define TW_ACC_64 TW_ACC_48, TW_FOUR(24), TW_FOUR(28)
#define TW_ACC_80 TW_ACC_64, TW_FOUR(32), TW_FOUR(36)
#define TW_ACC_96 TW_ACC_80, TW_FOUR(40), TW_FOUR(44)
#define TW_ACC_112 TW_ACC_96, TW_FOUR(48), TW_FOUR(52)
#define TW_ACC_128 TW_ACC_112, TW_FOUR(56), TW_FOUR(60)
#define TW_ACC_144 TW_ACC_128, TW_FOUR(64), TW_FOUR(68)
#define TW_ACC_160 TW_ACC_144, TW_FOUR(72), TW_FOUR(76)
#define TW_ACC_176 TW_ACC_160, TW_FOUR(80), TW_FOUR(84)
#define TW_ACC_192 TW_ACC_176, TW_FOUR(88), TW_FOUR(92)
#define TW_ACC_208 TW_ACC_192, TW_FOUR(96), TW_FOUR(100)
#define TW_ACC_224 TW_ACC_208, TW_FOUR(104), TW_FOUR(108)
#define TW_ACC_240 TW_ACC_224, TW_FOUR(112), TW_FOUR(116)
#define TW_ACC_256 TW_ACC_240, TW_FOUR(120), TW_FOUR(124)

// Each size, with the numbers of the operands that follow its accumulator.
#define TW_EACH_SIZE(apply) \
  apply(8, "%4", "%5", "%6", "%7", "%8", "%9", "%10") \
  apply(16, "%8", "%9", "%10", "%11", "%12", "%13", "%14") \
  apply(32, "%16", "%17", "%18", "%19", "%20", "%21", "%22") \
  apply(48, "%24", "%25", "%26", "%27", "%28", "%29", "%30") \
  apply(64, "%32", "%33", "%34", "%35", "%36", "%37", "%38") \
  apply(80, "%40", "%41", "%42", "%43", "%44", "%45", "%46") \
  apply(96, "%48", "%49", "%50", "%51", "%52", "%53", "%54") \
  apply(112, "%56", "%57", "%58", "%59", "%60", "%61", "%62") \
  apply(128, "%64", "%65", "%66", "%67", "%68", "%69", "%70") \
  apply(144, "%72", "%73", "%74", "%75", "%76", "%77", "%78") \
  apply(160, "%80", "%81", "%82", "%83", "%84", "%85", "%86") \
  apply(176, "%88", "%89", "%90", "%91", "%92", "%93", "%94") \
  apply(192, "%96", "%97", "%98", "%99", "%100", "%101", "%102") \
  apply(208, "%104", "%105", "%106", "%107", "%108", "%109", "%110") \
  apply(224, "%112", "%113", "%114", "%115", "%116", "%117", "%118") \
  apply(240, "%120", "%121", "%122", "%123", "%124", "%125", "%126") \
  apply(256, "%128", "%129", "%130", "%131", "%132", "%133", "%134")

#define TW_WGMMA(n, depth_and_types, adds, operands, ...)                                                       \
  asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, " adds ", 0;\n"                                          \
               "wgmma.mma_async.sync.aligned.m64n" #n depth_and_types " {" TW_NAMES_##n "}, " operands ";\n}"   \
               : TW_ACC_##n : "r"(static_cast<int>(accumulate)), __VA_ARGS__)

#define TW_WGMMA_16_BITS(n, ...)                                                                                \
  if constexpr (kSame<T, bf16>) TW_WGMMA(n, "k16.f32.bf16.bf16", __VA_ARGS__);                                  \
  if constexpr (kSame<T, fp16>) TW_WGMMA(n, "k16.f32.f16.f16", __VA_ARGS__);

#define TW_FROM_SHARED(n, adds, left, right, ...)                                                               \
  if constexpr (2 * Count == n) {                                                                               \
    TW_WGMMA_16_BITS(n, adds, left ", " right ", adds, 1, 1, 0, 0", "l"(a), "l"(b))                             \
    if constexpr (kSame<T, e4m3fn>) TW_WGMMA(n, "k32.f32.e4m3.e4m3", adds, left ", " right ", adds, 1, 1", "l"(a), "l"(b)); \
  }

#define TW_FROM_REGISTERS(n, adds, a0, a1, a2, a3, right, transposed)                                           \
  if constexpr (2 * Count == n) {                                                                               \
    TW_WGMMA_16_BITS(n, adds, "{" a0 ", " a1 ", " a2 ", " a3 "}, " right ", adds, 1, 1, " transposed,           \
                     "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "l"(b), "n"(TransposeB ? 1 : 0)) \
  }
// clang-format on

// Starts d = a * transpose(b), plus d if `accumulate`. Both are matrix descriptors of rows that are 32 bytes deep
// (K-major): a has 64 rows, and b has 2 * Count, which is 8 or a multiple of 16. T is bf16, fp16 or e4m3fn.
template <class T, int Count>
TW_DEVICE void wgmma(float (&d)[Count], uint64 a, uint64 b, bool accumulate) {
  static_assert(Count == 4 || (Count % 8 == 0 && Count <= 128));
  static_assert(kSame<T, bf16> || kSame<T, fp16> || kSame<T, e4m3fn>);
  TW_EACH_SIZE(TW_FROM_SHARED)
}

// The same for bf16 and fp16, with each wave's 16 rows of a in registers, as mma_sync takes them. With `TransposeB`, b
// is MN-major.
template <class T, bool TransposeB, int Count>
TW_DEVICE void wgmma_from_registers(float (&d)[Count], const Words<16>& a, uint64 b, bool accumulate) {
  static_assert(Count == 4 || (Count % 8 == 0 && Count <= 128));
  static_assert(kSame<T, bf16> || kSame<T, fp16>);
  TW_EACH_SIZE(TW_FROM_REGISTERS)
}

}  // namespace tw
