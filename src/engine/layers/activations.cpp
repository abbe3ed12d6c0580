#include "engine/layers/activations.h"

#include "ops/small/quantize/operands.h"

namespace tilewright {

Activations Activations::rows(int64_t first, int64_t count) const {
  return {values.slice(0, first, count), scales ? std::optional(scales->slice(0, first, count)) : std::nullopt,
          given_scale};
}

Problem::Settings output_settings(const ActivationFormat& format) {
  if (!format.is_fp8()) return {};
  if (format.given_scale != nullptr) return {{"out_dtype", "fp8"}, {"granularity", "static"}};
  Problem::Settings settings{{"out_dtype", "fp8"}};
  settings.push_back(format.block != 0 ? Problem::Setting("block", format.block)
                                       : Problem::Setting("granularity", "token"));
  if (format.pow2) settings.emplace_back("pow2", true);
  return settings;
}

ActivationBuffer::ActivationBuffer(ModelBuilder& builder, const std::string& name, int64_t max_rows, int64_t width,
                                   const ActivationFormat& format)
    : values_(builder.scratch(name, format.is_fp8() ? ModelBuilder::kFp8 : builder.dtype(), {max_rows, width})),
      given_scale_(format.given_scale) {
  if (!format.is_fp8() || given_scale_ != nullptr) return;
  const int64_t across = format.block != 0 ? ceil_div(width, format.block) : 1;
  scales_ = &builder.scratch("scales of " + name, DType::fp32, {max_rows, across});
}

Activations ActivationBuffer::rows_for(const Tensor& x) const {
  const Activations all(values_, scales_ != nullptr ? std::optional(*scales_) : std::nullopt, given_scale_);
  return all.rows(0, x.shape[0]);
}

Quantizer::Quantizer(ModelBuilder& builder, DType from, int64_t max_rows, int64_t width, const ActivationFormat& format)
    : quantize_(
          builder.operation("quantize", {{"m", max_rows}, {"k", width}, {"dtype", from}}, output_settings(format))) {}

void Quantizer::operator()(const Queue& queue, const Tensor& x, const Activations& out) const {
  using namespace quantize;
  quantize_.launch(queue, {{kX, x}, {kCodes, out.values}, {kScales, out.scales}, {kGivenScale, out.given_scale}});
}

}  // namespace tilewright
