#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ops/attention/shape.h"
#include "plan/kernel.h"
#include "templates/attention/args.h"

namespace tilewright::attention {

// So many (token, head) pairs for each KV head take one tile, which reads the cache once.
constexpr int64_t kFewRows = 64;

// Starts a tiling's kernel, which must serve each work item once, by making a QueryTile of it. Some may turn out empty.
// Allocates nothing and never synchronises.
using MainLaunch = std::function<void(const tw::AttentionArgs& args, int64_t work_items, Stream stream)>;

// An attention template with its parameters and their defaults. It serves prefill and decode alike.
class Tiling {
 public:
  virtual ~Tiling() = default;

  virtual Tier tier() const = 0;
  // They include `tile_rows`.
  virtual std::vector<ParameterSpec> parameters() const = 0;
  // For sequences that have about `rows` (token, head) pairs for each KV head. Up to kFewRows, the choice
  // must not depend on the shape's heads or lengths.
  virtual Params default_params(const Shape& shape, int64_t rows, const Target& target) const = 0;
  virtual std::optional<std::string> why_unsupported(const Shape& shape, const Params& params,
                                                     const Target& target) const = 0;
  // `spec` holds the constants of the problem.
  virtual KernelSource source(Spec spec, const Shape& shape, const Params& params, const Target& target) const = 0;
  // Enough keys to use every stage and then one again.
  virtual int deep_keys(const Params& params, const Target& target) const = 0;
  // How many blocks a compute unit runs at once. Decode splits its keys to give it that many work items.
  virtual int resident_blocks(const Shape& shape, const Params& params, const Target& target) const = 0;
  // See Kernel::estimated_cost.
  virtual std::optional<double> estimated_cost(const Shape&, const Params&, const Target&) const { return {}; }
  // What `attention` gives the short sequences that it decodes apart.
  virtual const Tiling& decode_tiling() const { return *this; }
  // By default, each work item is a block.
  virtual MainLaunch bind(const Shape&, const Params&, Device& device, Function function) const {
    return [&device, function](const tw::AttentionArgs& args, int64_t work_items, Stream stream) {
      device.launch(function, work_items, &args, sizeof args, stream);
    };
  }
};

const Tiling& hopper_tiling();
const Tiling& matrix_tiling();
const Tiling& portable_tiling();
// One for each GPU tier, in the order of the tiers.
inline std::vector<const Tiling*> all_tilings() { return {&hopper_tiling(), &matrix_tiling(), &portable_tiling()}; }

}  // namespace tilewright::attention
