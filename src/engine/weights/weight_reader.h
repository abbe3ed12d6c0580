#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/weights/checkpoint.h"
#include "engine/weights/weight_source.h"

namespace tilewright {

// Reads a source out of a checkpoint, in the type that the device holds: sharded, transposed, converted,
// quantised or dequantised as need be.
class WeightReader {
 public:
  struct Rows {
    std::string values;         // dense
    std::vector<float> scales;  // of FP8 values: dense, one for each block
  };

  // Throws, naming the tensor, unless the checkpoint holds what the source describes. Both must outlive the reader.
  WeightReader(const Checkpoint& checkpoint, const WeightSource& source);

  // The stored bytes, if they are all of the source and already have this type. Otherwise empty.
  std::string_view in_place(DType dtype) const;

  // `rows` count from the source's first. With FP8, they begin at a multiple of `block`.
  Rows read(Range rows, DType dtype, int64_t block, int threads) const;

 private:
  // In the stored type.
  std::string gather(const WeightSource& part) const;
  // The stored scale over an element of `part`.
  float scale_at(const WeightSource& part, int64_t row, int64_t column) const;
  std::string dequantised(const WeightSource& part, DType dtype) const;
  Rows converted_fp8(const WeightSource& part, DType dtype, int64_t block, int threads) const;
  Rows quantised(const WeightSource& part, DType dtype, int64_t block, int threads) const;

  const WeightSource& source_;
  const StoredTensor& stored_;
  const StoredTensor* scales_ = nullptr;
};

}  // namespace tilewright
