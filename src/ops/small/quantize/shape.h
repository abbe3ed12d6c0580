#pragma once

#include "ops/small/scale_grid.h"
#include "templates/small/quantize_args.h"

namespace tilewright::quantize {

// As kernels.h describes it. On a GPU, `source` and `items` hold only unless it `takes_spans`.
struct Shape : small::ScaleGrid {
  Shape(const Problem& problem, const Target& target);

  static Problem self_check_problem(const Problem& problem);
  tw::quantize::Args args(const Call& call, const Sizes& sizes) const;
  KernelSource source() const;
  int64_t items(const tw::quantize::Args& args) const;
  void run_on_cpu(const tw::quantize::Args& args, int threads) const;

  // templates/small/quantize.h has squares, and blocks whose runs are a shuffle's lanes. quantize_spans.h has the rest.
  bool takes_spans() const;
  // That of the start of each block.
  int block_align() const;

  tw::Scaling scaling;
  DType dtype, code_dtype;
  int align;  // of x; the codes need it for as many values
  tw::ScaleRule rule;
};

const Kernel& gpu_kernel();

}  // namespace tilewright::quantize
