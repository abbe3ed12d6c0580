#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/range.h"
#include "engine/weights/stored_format.h"

namespace tilewright {

// A rectangle of a checkpoint's tensor, as a matrix of [outputs, inputs]. A vector has one column.
struct WeightSource {
  // All of a vector or a matrix.
  static WeightSource whole(const std::string& name, const std::vector<int64_t>& shape) {
    return {.name = name, .shape = shape, .rows = {0, shape[0]}, .columns = {0, shape.size() > 1 ? shape[1] : 1}};
  }

  WeightSource with_rows(Range part) const {
    WeightSource source = *this;
    source.rows = {rows.first + part.first, part.count};
    return source;
  }

  WeightSource with_columns(Range part) const { return transpose().with_rows(part).transpose(); }

  WeightSource transpose() const {
    WeightSource source = *this;
    source.rows = columns;
    source.columns = rows;
    source.transposed = !transposed;
    return source;
  }

  // Dequantised to 16 bits at load, however it is stored.
  WeightSource upcast() const {
    WeightSource source = *this;
    source.held = {};
    return source;
  }

  bool fp8() const { return held.is_fp8(); }
  // The side of the square under one stored scale; zero unless it is stored as block FP8.
  int64_t stored_block() const { return stored.format.granularity == tw::Granularity::block ? stored.format.group : 0; }
  int64_t stored_rows() const { return shape.size() == 1 ? shape[0] : shape[shape.size() - 2]; }
  int64_t stored_columns() const { return shape.size() == 1 ? 1 : shape.back(); }
  // Of the tensor that holds the scales of stored FP8.
  std::string scales_name() const { return name + "_scale_inv"; }

  std::string name;
  std::vector<int64_t> shape;  // as stored
  int64_t matrix = 0;          // which one, if the tensor has three dimensions
  Range rows, columns;         // of the stored matrix, or of its transpose
  bool transposed = false;
  StoredFormat stored;
  DeviceFormat held;
  int64_t padding = 0;  // rows of zeros that follow it there
};

}  // namespace tilewright
