#include <fmt/core.h>

#include <bit>
#include <cstring>
#include <numeric>
#include <random>

#include "tests/backends/emu/cute.h"

// What wgmma and TMA compute. Every layout and descriptor comes from CuTe, none from the emulator's own formulas.
namespace tilewright::test {
namespace {

// For A and B in each layout, it prints the byte of each element (lines first), and a descriptor for each step along K.
constexpr std::string_view kCuteProgram = R"(
#include <cstddef>
#include <cstdio>
alignas(1024) char shared[40960];
#define CUTE_CVTA_GENERIC_TO_SHARED_ACTIVATED 1
size_t __cvta_generic_to_shared(const void* pointer) { return 1024 + (static_cast<const char*>(pointer) - shared); }
#include <cute/tensor_impl.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>
using namespace cute;
using namespace cute::SM90::GMMA;

template <class T, Major kMajor, int kLines, class Atom>
void tile(const char* name, int swizzle, int offset) {
  constexpr int kStep = 32 / sizeof(T);
  auto tensor = make_tensor(make_smem_ptr(reinterpret_cast<T*>(shared + offset)),
                            tile_to_shape(Atom{}, Shape<Int<kLines>, Int<4 * kStep>>{}));
  std::printf("%s.%d.bytes", name, swizzle);
  for (int i = 0; i < size(tensor); ++i) std::printf(" %d", int(reinterpret_cast<char*>(&tensor(i)) - shared));
  std::printf("\n%s.%d.descriptors", name, swizzle);
  for (int step = 0; step < 4; ++step) {
    auto part = make_gmma_desc<kMajor>(local_tile(tensor, Shape<Int<kLines>, Int<kStep>>{}, make_coord(0, step)));
    std::printf(" %d %d", int(part.reg32_[0]), int(part.reg32_[1]));
  }
  std::puts("");
}
template <class T, int kLines>
void k_major(const char* name, int offset) {
  tile<T, Major::K, kLines, Layout_K_INTER_Atom<T>>(name, 0, offset);
  tile<T, Major::K, kLines, Layout_K_SW32_Atom<T>>(name, 32, offset);
  tile<T, Major::K, kLines, Layout_K_SW64_Atom<T>>(name, 64, offset);
  tile<T, Major::K, kLines, Layout_K_SW128_Atom<T>>(name, 128, offset);
}
template <class ThreadsByValues>
void show(const char* name, ThreadsByValues layout) {
  std::printf("%s", name);
  for (int t = 0; t < size<0>(layout); ++t) {
    for (int v = 0; v < size<1>(layout); ++v) std::printf(" %d", int(layout(t, v)));
  }
  std::puts("");
}
int main() {
  k_major<uint16_t, 64>("a2", 0);
  k_major<uint16_t, 256>("b2", 8192);
  k_major<uint8_t, 64>("a1", 0);
  k_major<uint8_t, 256>("b1", 8192);
  tile<uint16_t, Major::MN, 256, Layout_MN_INTER_Atom<uint16_t>>("mn", 0, 8192);
  tile<uint16_t, Major::MN, 256, Layout_MN_SW32_Atom<uint16_t>>("mn", 32, 8192);
  tile<uint16_t, Major::MN, 256, Layout_MN_SW64_Atom<uint16_t>>("mn", 64, 8192);
  tile<uint16_t, Major::MN, 256, Layout_MN_SW128_Atom<uint16_t>>("mn", 128, 8192);
  show("sums", CLayout_64xN<256>{});
  show("registers", ALayout_64x16{});
}
)";

constexpr int kRows = 64;
constexpr int kColumns = 256;
constexpr int kSteps = 4;
constexpr int kSharedBytes = 40960;

// What the product's kernel reads as `in`.
struct Inputs {
  char image[kSharedBytes];
  int32_t a_descriptors[2 * kSteps], b_descriptors[2 * kSteps];
  uint16_t a_registers[kSteps][128][8];
};

// The bits of `n` choose the instruction: the type, then whether A is in registers, then whether B is MN-major.
constexpr std::string_view kProduct = R"(
  for (int i = thread * 4; i < 10240; i += 512) store_aligned<16>(shared + i, load_aligned<16>(in + i));
  fence_proxy_async();
  block_barrier();
  const auto* descriptors = reinterpret_cast<const uint64*>(in + 10240);
  Words<16> a[4];
  for (int step = 0; step < 4; ++step) a[step] = load_aligned<16>(in + 10256 + (step * 128 + thread) * 4);
  float acc[128];
  wgmma_fence();
  for (int step = 0; step < 4; ++step) {
    const uint64 left = descriptors[step], right = descriptors[4 + step];
    if (n == 0) wgmma<bf16>(acc, left, right, step != 0);
    if (n == 1) wgmma<fp16>(acc, left, right, step != 0);
    if (n == 2) wgmma<e4m3fn>(acc, left, right, step != 0);
    if (n == 4) wgmma_from_registers<bf16, false>(acc, a[step], right, step != 0);
    if (n == 13) wgmma_from_registers<fp16, true>(acc, a[step], right, step != 0);
  }
  wgmma_commit();
  wgmma_wait<0>();
  pin_registers(acc);
  for (int i = 0; i < 128; ++i) out[thread * 128 + i] = acc[i];)";

// Copies a box from (n, y, z, w) to `out`, as it lies in shared memory. `out` starts with y, z, w and the bytes.
constexpr std::string_view kCopy = R"(
  auto* barrier = reinterpret_cast<uint64*>(shared_memory() + 8192);
  if (thread != 0) return;
  const int bytes = out[3];
  mbarrier_init(barrier, 1);
  fence_mbarrier_init();
  mbarrier_arrive_expecting(barrier, bytes);
  tma_load(shared, args.map, barrier, n, out[0], out[1], out[2]);
  mbarrier_try_wait(barrier, 0);
  for (int i = 0; i < bytes / 4; ++i) out[i] = shared[i];)";

class Layouts {
 public:
  explicit Layouts(std::map<std::string, Offsets> cute) : cute_(std::move(cute)) {}

  void expect_product(int form, DType type, int swizzle) {
    SCOPED_TRACE(fmt::format("form {}, swizzle {}", form, swizzle));
    const std::string a_name = fmt::format("a{}.{}", size_of(type), swizzle);
    const std::string b_name = fmt::format("{}.{}", form >= 8 ? "mn" : fmt::format("b{}", size_of(type)), swizzle);
    const auto inputs = std::make_unique<Inputs>();
    const std::vector<int> a = fill(inputs->image, a_name, type);
    const std::vector<int> b = fill(inputs->image, b_name, type);
    std::ranges::copy(cute_.at(a_name + ".descriptors"), inputs->a_descriptors);
    std::ranges::copy(cute_.at(b_name + ".descriptors"), inputs->b_descriptors);
    for (int i = 0; i < kSteps * 1024 && size_of(type) == 2; ++i) {
      const int value = a[i / 1024 * 1024 + cute_.at("registers")[i % 1024]];
      store_value(type, &inputs->a_registers[i / 1024][i / 8 % 128][i % 8], value);
    }
    product_.in.resize(sizeof(Inputs) / sizeof(int32_t));
    std::memcpy(product_.in.data(), inputs.get(), sizeof(Inputs));
    product_.out.assign(size_t{kRows} * kColumns, 0);
    product_.run(form);

    std::vector<int32_t> expected;
    const int depth = static_cast<int>(a.size()) / kRows;
    for (const int at : cute_.at("sums")) {
      const int* left = &a[at % kRows];
      const int* right = &b[at / kRows];
      int sum = 0;
      for (int k = 0; k < depth; ++k) sum += left[k * kRows] * right[k * kColumns];
      expected.push_back(sum);
    }
    EXPECT_TRUE(product_.out == expected);
  }

  // CuTe gives TMA the swizzle of a tile's layout, and boxes of its first columns.
  void expect_box(int swizzle) {
    const int width = std::max(swizzle, 16);
    for (int32_t& word : copy_.in) word = static_cast<int32_t>(random_());
    copy_.map = copy_.device().encode({copy_.in.data(), 1, 4, {128, 32, 1, 1}, {0, 128}, {width, 32, 1, 1}, swizzle});
    copy_.out = {0, 0, 0, 32 * width};
    copy_.out.resize(1024);
    copy_.run();
    const Offsets& bytes = cute_.at(fmt::format("a1.{}.bytes", swizzle));
    const auto* from = reinterpret_cast<const char*>(copy_.in.data());
    const auto* to = reinterpret_cast<const char*>(copy_.out.data());
    for (int i = 0; i < 32 * width; ++i) {
      ASSERT_EQ(to[bytes[i / 32 * kRows + i % 32]], from[i % 32 * 128 + i / 32]) << "swizzle " << swizzle;
    }
  }

 private:
  // With small integers, which it returns lines first.
  std::vector<int> fill(char* image, const std::string& name, DType type) {
    std::vector<int> values;
    for (const int byte : cute_.at(name + ".bytes")) {
      store_value(type, image + byte, values.emplace_back(static_cast<int>(random_() % 15) - 7));
    }
    return values;
  }

  std::map<std::string, Offsets> cute_;
  std::mt19937 random_;
  TestKernel product_{kProduct, hopper_shape(128, kSharedBytes)};
  TestKernel copy_{kCopy, hopper_shape(32, 8200)};
};

TEST(EmuHopperLayouts, WgmmaAndTmaFollowCute) {
  TW_REQUIRE_TOOL(has_cute(), "CuTe and CUDA's headers");
  Layouts layouts(ask_cute(kCuteProgram));
  for (const int swizzle : {0, 32, 64, 128}) {
    using enum DType;
    for (const auto& [form, type] : {std::pair{0, bf16}, {1, fp16}, {2, e4m3fn}, {4, bf16}, {13, fp16}}) {
      layouts.expect_product(form, type, swizzle);
    }
    layouts.expect_box(swizzle);
  }
}

TEST(EmuHopperLayouts, TmaReadsZerosOutsideTheTensorAndCountsOnlyWhatIsInside) {
  TestKernel kernel(kCopy, hopper_shape(32, 8200));
  std::iota(kernel.in.begin(), kernel.in.end(), 1);
  constexpr std::array<int, 4> kSizes{10, 3, 2, 2}, kStrides{1, 12, 40, 100}, kBox{8, 4, 2, 3};
  kernel.map = kernel.device().encode({kernel.in.data(), 4, 4, {10, 3, 2, 2}, {0, 48, 160, 400}, {8, 4, 2, 3}});
  for (const std::array<int, 4>& corner : {std::array{0, 0, 0, 0}, {4, -2, 1, -1}, {-4, 2, -1, 1}, {12, 0, 0, 0}}) {
    std::vector<int32_t> expected;
    for (int i = 0; i < 192; ++i) {
      int value = 1;
      for (int dim = 0, rest = i; dim < 4 && value != 0; rest /= kBox[dim++]) {
        const int index = corner[dim] + rest % kBox[dim];
        value = index < 0 || index >= kSizes[dim] ? 0 : value + index * kStrides[dim];
      }
      expected.push_back(value);
    }
    kernel.out = {corner[1], corner[2], corner[3], 768};
    kernel.out.resize(192, -1);
    kernel.run(corner[0]);
    EXPECT_EQ(kernel.out, expected);
    EXPECT_EQ(take_emu_counts(kernel.device())->bytes_read.at("in"), 4 * (192 - std::ranges::count(expected, 0)));
  }
}

TEST(EmuHopperLayouts, Fp8SumsKeepThirteenBitsOfFraction) {
  TestKernel kernel(R"(
    for (int i = thread; i < 512; i += 128) shared[i] = n == 0 ? 0x38383838 : 0x3f803f80;
    fence_proxy_async();
    block_barrier();
    float acc[4] = {0x1p19F, 0x1p18F, 1 + 0x1p-8F, 1 + 0x1p-9F};
    const uint64 ones = shared_address(shared) >> 4;
    wgmma_fence();
    n == 0 ? wgmma<e4m3fn>(acc, ones, ones, true) : wgmma<bf16>(acc, ones, ones, true);
    wgmma_commit();
    wgmma_wait<0>();
    pin_registers(acc);
    for (int i = 0; i < 4 && thread == 0; ++i) out[i] = bits_of(acc[i]);)",
                    hopper_shape(128, 2048));
  const auto acc = [&](int form) {
    kernel.run(form);
    return std::bit_cast<std::array<float, 4>>(std::array{kernel.out[0], kernel.out[1], kernel.out[2], kernel.out[3]});
  };
  EXPECT_THAT(acc(0), ::testing::ElementsAre(0x1p19F, 0x1p18F + 32, 33 + 0x1p-8F, 33));
  EXPECT_THAT(acc(1), ::testing::ElementsAre(0x1p19F + 16, 0x1p18F + 16, 17 + 0x1p-8F, 17 + 0x1p-9F));
}

TEST(TensorMaps, EachOfTheDriversRulesIsNamed) {
  alignas(16) const char tensor[32]{};
  const auto why = [&](const auto& change) -> std::string {
    TensorMapDescription description{tensor, 2, 2, {100, 7}, {0, 208}, {64, 256}, 128};
    change(description);
    const char* reason = why_unencodable(description);
    return reason == nullptr ? "none" : reason;
  };
  EXPECT_EQ(why([](auto&) {}), "none");
  EXPECT_THAT(why([](auto& map) { map.rank = 6; }), Mentions("rank"));
  EXPECT_THAT(why([](auto& map) { map.element_bytes = 3; }), Mentions("element"));
  EXPECT_THAT(why([](auto& map) { map.base = nullptr; }), Mentions("null"));
  EXPECT_THAT(why([&](auto& map) { map.base = tensor + 8; }), Mentions("aligned to 16"));
  EXPECT_THAT(why([](auto& map) { map.sizes[1] = 0; }), Mentions("each size"));
  EXPECT_THAT(why([](auto& map) { map.sizes[0] = (1L << 32) + 1; }), Mentions("each size"));
  EXPECT_THAT(why([](auto& map) { map.strides[1] = 200; }), Mentions("stride", "multiple of 16"));
  EXPECT_THAT(why([](auto& map) { map.strides[1] = 1L << 40; }), Mentions("stride", "2^40"));
  EXPECT_THAT(why([](auto& map) { map.box[1] = 257; }), Mentions("side of the box"));
  EXPECT_THAT(why([](auto& map) { map.box[0] = 60; }), Mentions("row of the box", "multiple of 16"));
  EXPECT_THAT(why([](auto& map) { map.swizzle_bytes = 64; }), Mentions("no wider than the swizzle"));
  EXPECT_THAT(why([](auto& map) { map.swizzle_bytes = 16; }), Mentions("swizzle must be"));
  EXPECT_THAT(error_of([] { open_emu_device(target_named("sm_89"))->encode({}); }), Mentions("has no tensor maps"));
}

}  // namespace
}  // namespace tilewright::test
