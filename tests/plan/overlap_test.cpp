#include "plan/overlap.h"

#include <gmock/gmock.h>

#include <set>

#include "ops/gemm/operands.h"
#include "ops/small/rmsnorm/operands.h"
#include "tests/ops/host_call.h"
#include "tests/ops/on_device.h"
#include "tests/support/environment.h"

namespace tilewright {
namespace {

using test::error_of;
using test::HostCall;
using testing::HasSubstr;

Tensor random_view(Random& random, std::byte* buffer) {
  Tensor view{.data = buffer + random.below(200),
              .dtype = std::array{DType::e4m3fn, DType::bf16, DType::fp32}[random.below(3)],
              .rank = static_cast<int>(1 + random.below(kMaxRank))};
  for (int dim = 0; dim < view.rank; ++dim) {
    view.shape[dim] = random.below(20) == 0 ? 0 : 1 + random.below(4);
    view.strides[dim] = random.below(6) << random.below(5);
  }
  return view;
}

std::multiset<const std::byte*> bytes_of(const Tensor& view) {
  std::multiset<const std::byte*> bytes;
  for (int64_t element = 0; element < view.elements(); ++element) {
    int64_t offset = 0, rest = element;
    for (int dim = 0; dim < view.rank; rest /= view.shape[dim++]) offset += rest % view.shape[dim] * view.strides[dim];
    for (int i = 0; i < size_of(view.dtype); ++i) bytes.insert(view.as<std::byte>() + offset * size_of(view.dtype) + i);
  }
  return bytes;
}

TEST(Overlap, IsFoundExactlyWhereTwoViewsShareAByte) {
  std::vector<std::byte> buffer(8192);
  Random random(0);
  int overlapping = 0, interleaved = 0;
  for (int round = 0; round < 5000; ++round) {
    const Tensor a = random_view(random, buffer.data()), b = random_view(random, buffer.data());
    const auto of_a = bytes_of(a), of_b = bytes_of(b);
    const bool shared = std::ranges::any_of(of_a, [&](const std::byte* byte) { return of_b.contains(byte); });
    ASSERT_EQ(may_overlap(a, b), shared) << round;
    overlapping += shared ? 1 : 0;
    interleaved += !shared && ByteRange::of(a).meets(ByteRange::of(b)) ? 1 : 0;
  }
  EXPECT_GT(overlapping, 500);
  EXPECT_GT(interleaved, 500);
}

TEST(Overlap, IsNotFoundBetweenSlicesOfAnyLength) {
  // Only addresses are compared.
  static std::byte start;
  const Tensor cache = Tensor::dense(&start, DType::bf16, {1 << 24, 32, 8, 256});
  for (int dim = 0; dim < cache.rank; ++dim) {
    const int64_t half = cache.shape[dim] / 2;
    EXPECT_FALSE(may_overlap(cache.slice(dim, 0, half), cache.slice(dim, half, half))) << dim;
    EXPECT_TRUE(may_overlap(cache.slice(dim, 0, half + 1), cache.slice(dim, half, half))) << dim;
    EXPECT_FALSE(may_overlap_itself(cache.slice(dim, 1, half))) << dim;
  }
}

TEST(Overlap, OfAnOutputOrTheWorkspaceIsRefusedAndNothingIsWritten) {
  using namespace gemm;
  Runtime runtime("cpu");
  const Plan plan = prepare(runtime, parse_problem("gemm:m=4,n=64,k=64,dtype=bf16"));
  const TestCase inputs = op_of(plan.problem()).make_case(plan.problem(), Target{}, 0);
  const std::pair<void (*)(HostCall&), const char*> mistakes[] = {
      {[](HostCall& h) { h.views[kOut] = h.views[kA]; }, "out is written, but overlaps a"},
      {[](HostCall& h) { h.views[kOut].data = h.views[kB].address(60); }, "out is written, but overlaps b"},
      {[](HostCall& h) { h.views[kOut].strides[0] = 63; }, "out is written, but overlaps itself"},
      {[](HostCall& h) { h.views[kA].data = h.call.workspace; }, "workspace overlaps a"},
  };
  for (const auto& [spoil, cause] : mistakes) {
    HostCall host(plan, inputs);
    spoil(host);
    EXPECT_THAT(error_of([&] { plan.launch(host.call); }), HasSubstr(cause));
    for (const int operand : {kA, kB, kOut}) EXPECT_TRUE(test::same_bits(host.own(operand), inputs[operand]));
  }
}

TEST(Overlap, InPlaceMeansElementForElement) {
  using namespace rmsnorm;
  Runtime runtime("cpu");
  const Plan plan = prepare(runtime, parse_problem("rmsnorm:tokens=4,hidden=64,residual=1"));
  HostCall host(plan, op_of(plan.problem()).make_case(plan.problem(), Target{}, 0));
  host.views[kOut] = host.views[kX];
  host.views[kOut].data = host.views[kX].address(0, 8);
  EXPECT_THAT(error_of([&] { plan.launch(host.call); }), HasSubstr("out is written, but overlaps x; in place"));
  host.views[kOut] = host.views[kResidual];
  EXPECT_THAT(error_of([&] { plan.launch(host.call); }), HasSubstr("residual is written, but overlaps out"));
}

}  // namespace
}  // namespace tilewright
