#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tilewright {

struct Range {
  // The values of these heads, at `size` each.
  Range times(int64_t size) const { return {first * size, count * size}; }

  int64_t first = 0;
  int64_t count = 0;
};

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

  // To be held in 16 bits, however it is stored.
  WeightSource widened() const {
    WeightSource source = *this;
    source.fp8 = false;
    return source;
  }

  int64_t stored_rows() const { return shape.size() == 1 ? shape[0] : shape[shape.size() - 2]; }
  int64_t stored_columns() const { return shape.size() == 1 ? 1 : shape.back(); }
  // Of the tensor that holds the scales of stored FP8.
  std::string scales_name() const { return name + "_scale_inv"; }

  std::string name;
  std::vector<int64_t> shape;  // as stored
  int64_t matrix = 0;          // which one, if the tensor has three dimensions
  Range rows, columns;         // of the stored matrix, or of its transpose
  bool transposed = false;
  int64_t stored_block = 0;  // the side of the square under one stored scale; zero unless it is stored as FP8
  bool fp8 = false;          // whether the device holds it as FP8
};

}  // namespace tilewright
