#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/device_info.h"
#include "engine/limits.h"
#include "ops/plan.h"

namespace tilewright {

// Where a step's work goes. Launches on one stream don't overlap, so they share a workspace.
struct Queue {
  Device* device = nullptr;
  Stream stream = nullptr;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
};

// A problem that a model launches. It has a plan once the model is loaded.
struct Operation {
  struct Operand {
    int position;
    const Tensor& tensor;
  };

  void launch(const Queue& queue, std::initializer_list<Operand> operands, float scalar = 0) const;

  Problem problem;
  std::optional<Plan> plan;
  int64_t uses = 0;  // how many layers asked for it
};

// A tensor of the checkpoint.
struct WeightSource {
  std::string name;
  std::vector<int64_t> shape;
};

// All that a model needs of a device, known from config.json alone. Layers declare their needs here as they are built,
// and keep the references that they get; `Resources` later gives the tensors memory and the operations plans. So the
// problems that are tuned, the memory that is planned and the model that runs have one source.
class Blueprint {
 public:
  enum class Role { weight, table, scratch, cache };
  using TableFiller = std::function<std::vector<float>()>;

  struct Memory {
    Role role;
    std::string name;
    Tensor tensor;
    std::vector<WeightSource> sources;  // of a weight
    TableFiller fill;                   // of a table
  };

  // Every tensor of a well-formed safetensors file is aligned to this many bytes, but only half of them to more.
  static constexpr int kMappedAlignment = 8;

  // `limits` are resolved. `dtype` is that of weights, activations and the cache.
  Blueprint(const EngineLimits& limits, DType dtype, Platform platform);
  Blueprint(const Blueprint&) = delete;
  Blueprint& operator=(const Blueprint&) = delete;

  const EngineLimits& limits() const { return limits_; }
  DType dtype() const { return dtype_; }
  // Whether kernels read the checkpoint's mapping in place. Then weights cannot be stacked, and the problems that read
  // them must say so with `weight_alignment()`. `emu` could too, but it runs what its GPU would.
  bool maps_weights() const { return maps_weights_; }
  // A value for the `align` key.
  int weight_alignment() const { return maps_weights_ ? kMappedAlignment : 0; }

  // Asking twice for the same problem, sources or name gives the same object.
  const Operation& operation(const std::string& problem_line);
  // Its sources are stacked by rows.
  const Tensor& weight(const std::vector<WeightSource>& sources);
  const Tensor& table(const std::string& name, std::initializer_list<int64_t> shape, const TableFiller& fill);
  const Tensor& scratch(const std::string& name, DType dtype, std::initializer_list<int64_t> shape);
  // Scratch of [step_tokens, width].
  const Tensor& activations(const std::string& name, int64_t width);
  // [cache_pages, page, heads, dim].
  const Tensor& cache(const std::string& name, int64_t heads, int64_t dim);

  std::deque<Operation>& operations() { return operations_; }
  std::deque<Memory>& memory() { return memory_; }

 private:
  const Tensor& declare(const Memory& memory);

  EngineLimits limits_;
  DType dtype_;
  bool maps_weights_;
  std::deque<Operation> operations_;
  std::deque<Memory> memory_;
  std::map<std::string, Operation*> operation_by_line_;
  std::map<std::string, const Memory*> memory_by_name_;
};

}  // namespace tilewright
