#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/gemm/gpu/workload.h"
#include "plan/kernel.h"

namespace tilewright::gemm {

// A GEMM template with its parameters and its cost model. `gemm`, `grouped_gemm` and `moe` build their kernels on it.
//
// A template that honours OutputTile's range of K gets split-K by listing SplitRule::parameter().
class GpuTiling {
 public:
  struct Tile {
    int rows, columns;
    int step;  // elements of K in one stage
    int stages;
  };

  // Starts the main kernel. `args` is complete, the number of experts included. `moe` has two pairs of N and K, so
  // sizes come from there. Allocates nothing and never synchronises.
  using Launch = std::function<void(const tw::GemmArgs& args, Stream stream)>;

  virtual ~GpuTiling() = default;

  virtual Kernel::Description describe(std::string_view op) const = 0;
  virtual Params default_params(const Workload& workload, const DeviceInfo& device) const = 0;
  virtual std::optional<double> estimated_cost(const Workload&, const Params&, const DeviceInfo&) const { return {}; }
  virtual std::optional<std::string> why_unsupported(const Workload&, const Params&, const Target&) const { return {}; }
  virtual KernelSource source(const Workload& workload, const Params& params, const Target& target) const = 0;
  virtual Tile tile(const Params& params, const Target& target) const = 0;

  // If not, a SecondProduct gets a launch of its own.
  virtual bool takes_second_product() const { return false; }
  // Whether rows of `out` that are whole 16-byte chunks take a path of their own, which a self-check must then reach.
  virtual bool stores_whole_chunks() const { return false; }
  // By default, there is a block for each piece of work.
  virtual Launch bind(const Workload& workload, const Params& params, Device& device, Function function) const;

 protected:
  // The constants that every GEMM template takes.
  static Spec common_spec(const Workload& workload);
};

const GpuTiling& hopper_tiling();
const GpuTiling& matrix_tiling();
const GpuTiling& portable_tiling();
// One for each GPU tier, in the order of the tiers.
std::vector<const GpuTiling*> all_tilings();

}  // namespace tilewright::gemm
