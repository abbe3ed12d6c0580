#pragma once

#include "templates/formats/fp8_scale.h"
#include "templates/small/args.h"
#include "templates/small/scaling.h"

namespace tw::quantize {

struct Args {
  View x, codes, scales;
  int m, k;
  ScaleRule rule;
  Scaling scaling;
  const float* given_scale;
};

// The runs that a thread of quantize_spans.h has in flight, and keeps in registers across a reduction.
constexpr int kSpanRuns = 4;

// Rows are cut into spans, and a team of threads takes each. Unless there is only one scale, a span has its own.
struct SpanArgs {
  Args matrix;
  int length;  // of each span but a row's last
  int spans_per_row;
  int team;     // threads: a power of two within a wave, or the whole block
  int64 items;  // each is a span for every team of a block
  int blocks;

  // Scaling::tensor takes two launches. The first only measures: it leaves the largest magnitude that each block met.
  // Without `maxima` there is no such launch, and each block measures all the rows.
  float* maxima;
  bool measures;
};

}  // namespace tw::quantize
