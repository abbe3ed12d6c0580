#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "plan/kernel.h"
#include "support/arithmetic.h"
#include "templates/small/args.h"

// The two kernels of a small op, made from its Shape: a problem resolved for a target. A Shape has
//
//   Shape(const Problem&, const Target&)
//   static Problem self_check_problem(const Problem&)   a small problem with the same source
//   Args args(const Call&, const Sizes&) const          the struct of templates/small/NAME_args.h
//   KernelSource source() const                         for tw::NAME::Kernel of templates/small/NAME.h
//   int64_t items(const Args&) const                    what the template hands to for_block_items
//   void run_on_cpu(const Args&, int threads) const
//   int align                                           of the operands that are declared as aligned
//
// They have no parameters, so nothing that the tuner or the batch could change decides the order of a sum.
namespace tilewright::small {

constexpr int kThreads = 256;

// Null if the operand is absent.
inline tw::View view_of(const Call& call, int operand) {
  const Tensor* tensor = call.operands[operand];
  if (tensor == nullptr) return {};
  return {tensor->data, {tensor->strides[0], tensor->strides[1], tensor->strides[2]}};
}

// The items of for_matrix_runs.
constexpr int64_t matrix_items(int64_t rows, int64_t columns) {
  return rows * ceil_div(columns, kThreads * tw::kRunLength);
}

// The problem with `key` cut down to what takes a block a few rounds. Its remainder by any alignment or block stays.
Problem narrowed(const Problem& problem, std::string_view key);

template <class Shape>
class ShapeKernel final : public Kernel {
 public:
  ShapeKernel(std::string_view op, Tier tier) : Kernel({kernel_name(op, tier), tier, 1, {}}), op_(op) {}

  Params default_params(const Problem&, const DeviceInfo&) const override { return {}; }

  std::vector<KernelSource> sources(const Problem& problem, const Params&, const DeviceInfo& device) const override {
    if (tier() == Tier::simd) return {};
    KernelSource source = Shape(problem, device.target).source();
    source.entry = name();
    source.header = "templates/small/" + op_ + ".h";
    source.class_name = op_ + "::Kernel";
    return {std::move(source)};
  }

  SelfCheckCase self_check_case(const Problem& problem, const Params& params, const DeviceInfo&) const override {
    return {Shape::self_check_problem(problem), params};
  }

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params&, Device& device,
                                 std::span<const Function> functions) const override {
    Shape shape(problem, device.info().target);
    if (tier() == Tier::simd) return std::make_unique<OnCpu>(std::move(shape), device.info().compute_units);
    return std::make_unique<OnGpu>(std::move(shape), device, functions[0]);
  }

 private:
  struct OnCpu final : Launcher {
    OnCpu(Shape shape, int threads) : shape(std::move(shape)), threads(threads) {}
    void launch(const Call& call, const Sizes& sizes) const override {
      shape.run_on_cpu(shape.args(call, sizes), threads);
    }

    Shape shape;
    int threads;
  };

  struct OnGpu final : Launcher {
    OnGpu(Shape shape, Device& device, Function function)
        : shape(std::move(shape)), device(device), function(function) {}
    void launch(const Call& call, const Sizes& sizes) const override {
      const auto args = shape.args(call, sizes);
      device.launch(function, std::min<int64_t>(shape.items(args), tw::kMaxBlocks), &args, sizeof args, call.stream);
    }

    Shape shape;
    Device& device;
    Function function;
  };

  std::string op_;
};

template <class Shape>
std::vector<const Kernel*> kernels_of(std::string_view op) {
  static const ShapeKernel<Shape> kPortable(op, Tier::portable);
  static const ShapeKernel<Shape> kSimd(op, Tier::simd);
  return {&kPortable, &kSimd};
}

}  // namespace tilewright::small
