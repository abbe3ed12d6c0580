#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/range.h"
#include "engine/weights/stored_format.h"

namespace tilewright {

// A rectangle of one of a checkpoint's matrices, whose rows are outputs. A vector has one column.
struct WeightSource {
  // All of a vector or a matrix.
  static WeightSource whole(const std::string& name, const std::vector<int64_t>& shape) {
    return {.name = name, .shape = shape, .rows = {0, shape[0]}, .columns = {0, shape.size() > 1 ? shape[1] : 1}};
  }

  // Each `step`th row, from `part.first`, until there are `part.count`.
  WeightSource with_rows(Range part, int64_t step = 1) const {
    WeightSource source = *this;
    source.rows = {stored_row(part.first), part.count};
    source.row_step *= step;
    return source;
  }

  WeightSource with_columns(Range part) const {
    WeightSource source = *this;
    source.columns = {columns.first + part.first, part.count};
    return source;
  }

  // Dequantised to 16 bits at load, however it is stored.
  WeightSource upcast() const {
    WeightSource source = *this;
    source.held = {};
    return source;
  }

  // As `upcast`, and the device holds the transpose.
  WeightSource transpose() const {
    WeightSource source = upcast();
    source.transposed = true;
    return source;
  }

  // The bias of its rows.
  WeightSource bias() const {
    return {.name = sibling("bias"),
            .shape = {outputs()},
            .experts = experts,
            .expert = expert,
            .rows = rows,
            .columns = {0, 1},
            .row_step = row_step,
            .padding = padding};
  }

  // The name of another tensor of its module: for `bias`, o_proj.bias or experts.down_proj_bias.
  std::string sibling(std::string_view leaf) const {
    if (experts == 0) return name.substr(0, name.rfind('.') + 1).append(leaf);
    if (leaf == "weight") return name;
    return (name + "_").append(leaf == "weight_scale_inv" ? "scale_inv" : leaf);
  }

  int64_t outputs() const { return shape[0]; }
  int64_t inputs() const { return shape.size() > 1 ? shape[1] : 1; }
  int64_t stored_row(int64_t row) const { return rows.first + row * row_step; }

  std::string name;            // of the tensor that has it, or would if it weren't quantised
  std::vector<int64_t> shape;  // of the whole: [outputs, inputs], or [outputs]
  // Unless there are none, the module's tensors have this many along a first dimension.
  int64_t experts = 0, expert = 0;
  bool inputs_first = false;  // they are stored as [inputs, outputs]
  Range rows, columns;
  int64_t row_step = 1;
  StoredFormat stored;
  DeviceFormat held;
  bool transposed = false;
  int64_t padding = 0;  // rows of zeros that follow it on the device
};

}  // namespace tilewright
