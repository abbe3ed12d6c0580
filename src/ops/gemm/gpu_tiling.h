#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "ops/gemm/shape.h"
#include "ops/kernel.h"
#include "templates/gemm/args.h"

namespace tilewright::gemm {

// A GEMM template with its parameters and its cost model. `gemm`, `grouped_gemm` and `moe` build their kernels on it.
class GpuTiling {
 public:
  struct Tile {
    int rows, columns;
    int depth;  // elements of K that take every stage once

    int64_t blocks(const tw::GemmArgs& args) const { return args.row_tiles * ceil_div(args.n, columns); }
  };

  virtual ~GpuTiling() = default;

  virtual Kernel::Description describe(std::string_view kernel_name) const = 0;
  // For `groups` products of this shape in one launch.
  virtual Params default_params(const Shape& shape, int64_t groups, const DeviceInfo& device) const = 0;
  virtual std::optional<std::string> why_unfit(const Shape& shape, const Params& params,
                                               const Target& target) const = 0;
  virtual KernelSource source(const Shape& shape, tw::Grouping grouping, const Params& params,
                              const Target& target) const = 0;
  virtual Tile tile(const Params& params, const Target& target) const = 0;

  // Sizes that reach every path: several tiles each way, several blocks of scales, and ragged edges.
  Shape probe_shape(Shape shape, const Params& params, const Target& target) const;

 protected:
  // The constants that every GEMM template takes.
  static Spec common_spec(const Shape& shape, tw::Grouping grouping);
  // The M to choose defaults for. In deterministic mode they must not depend on the real one.
  static int64_t typical_rows(const Shape& shape);
};

const GpuTiling& matrix_tiling();
const GpuTiling& portable_tiling();

}  // namespace tilewright::gemm
