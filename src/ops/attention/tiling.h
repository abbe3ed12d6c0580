#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/attention/shape.h"
#include "ops/kernel.h"

namespace tilewright::attention {

// An attention template with its parameters and their defaults. It serves prefill and decode alike.
class Tiling {
 public:
  virtual ~Tiling() = default;

  virtual Tier tier() const = 0;
  // They include `tile_rows`.
  virtual std::vector<ParameterSpec> parameters() const = 0;
  // For sequences that have about `rows` (token, head) pairs for each KV head.
  virtual Params default_params(const Shape& shape, int64_t rows, const Target& target) const = 0;
  virtual std::optional<std::string> why_unfit(const Shape& shape, const Params& params,
                                               const Target& target) const = 0;
  // `spec` holds the constants of the problem.
  virtual KernelSource source(Spec spec, const Shape& shape, const Params& params, const Target& target) const = 0;
  // Enough keys to use every stage and then one again.
  virtual int deep_keys(const Params& params, const Target& target) const = 0;
};

const Tiling& matrix_tiling();
const Tiling& portable_tiling();

}  // namespace tilewright::attention
