#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/blueprint.h"

namespace tilewright {

// out = x * transpose(weight), for one or more weights that share an input. Their outputs lie side by side, and where
// the weights are copied to the device they are stacked, so that one launch does them all.
class Linear {
 public:
  struct Part {
    std::string module;  // the checkpoint holds <module>.weight
    int64_t outputs;
  };

  // For every token of a step.
  Linear(Blueprint& blueprint, int64_t inputs, const std::vector<Part>& parts);
  Linear(Blueprint& blueprint, int64_t inputs, const std::vector<Part>& parts, int64_t most_rows, DType out_dtype);

  void operator()(const Queue& queue, const Tensor& x, const Tensor& out) const;

 private:
  struct Product {
    const Operation* gemm;
    const Tensor* weight;
  };

  std::vector<Product> products_;
};

}  // namespace tilewright
