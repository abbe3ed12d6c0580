#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "templates/formats/format.h"

namespace tilewright {

// A value of the `weights` key.
struct WeightFormat {
  std::string_view name;
  tw::Format format;
  bool takes_group = false;  // the keys `group` and `zeros` complete it
};

inline constexpr std::array kWeightFormats = [] {
  using enum tw::Granularity;
  using tw::Element, tw::ScaleType;
  return std::to_array<WeightFormat>({
      {"fp8_tensor", {Element::e4m3, ScaleType::fp32, tensor}},
      {"fp8_channel", {Element::e4m3, ScaleType::fp32, row}},
      {"int4", {Element::int4, ScaleType::half, group}, true},
      {"mxfp4", {Element::e2m1, ScaleType::ue8m0, group, 32}},
      {"nvfp4",
       {.element = Element::e2m1,
        .scale_type = ScaleType::e4m3fn,
        .granularity = group,
        .group = 16,
        .row_scales = true}},
  });
}();

// What FP8 weights are unless the key names another format.
constexpr tw::Format block_fp8(int block) {
  return {tw::Element::e4m3, tw::ScaleType::fp32, tw::Granularity::block, block};
}

// Null if there is none of that name.
constexpr const WeightFormat* find_weight_format(std::string_view name) {
  const auto* found = std::ranges::find(kWeightFormats, name, &WeightFormat::name);
  return found != kWeightFormats.end() ? found : nullptr;
}

constexpr bool is_packed_format(std::string_view name) {
  const WeightFormat* found = find_weight_format(name);
  return found != nullptr && found->format.is_packed();
}

}  // namespace tilewright
