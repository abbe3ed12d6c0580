#pragma once

#include <atomic>
#include <cstdint>

#include "backends/cpu/parallel.h"
#include "core/dtype.h"
#include "templates/small/quantize_args.h"

namespace tilewright::cpu {

// A scale covers block_rows x block values.
void quantize(const tw::quantize::Args& args, DType type, DType code_type, int block_rows, int block, int threads);

// The steps of quantize_rows.
float largest_in_row(const tw::quantize::Args& args, DType type, int64_t row);
float scale_for(DType code_type, float largest_magnitude, tw::ScaleRule rule);
void quantize_row(const tw::quantize::Args& args, DType type, DType code_type, int64_t row, float scale);

// By token, by tensor or by a given scale. A row for which in_use(row) is false is neither read nor written.
template <class InUse>
void quantize_rows(const tw::quantize::Args& args, DType type, DType code_type, int threads, const InUse& in_use) {
  const auto for_rows_in_use = [&](int64_t work_per_value, const auto& visit) {
    for_rows(threads, args.m, work_per_value * args.k, [&](int64_t row) {
      if (in_use(row)) visit(row);
    });
  };
  if (args.scaling == tw::Scaling::tensor) {
    std::atomic<float> largest = 0;
    for_rows_in_use(size_of(type), [&](int64_t row) {
      const float of_row = largest_in_row(args, type, row);
      float known = largest.load(std::memory_order_relaxed);
      while (of_row > known && !largest.compare_exchange_weak(known, of_row, std::memory_order_relaxed)) {
      }
    });
    *args.scales.at<float>(0) = scale_for(code_type, largest, args.rule);
  }
  for_rows_in_use(6, [&](int64_t row) {
    if (args.scaling == tw::Scaling::given) return quantize_row(args, type, code_type, row, *args.given_scale);
    float& scale = *args.scales.at<float>(args.scaling == tw::Scaling::token ? row : 0);
    if (args.scaling == tw::Scaling::token) scale = scale_for(code_type, largest_in_row(args, type, row), args.rule);
    quantize_row(args, type, code_type, row, scale);
  });
}

}  // namespace tilewright::cpu
