#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/device_info.h"
#include "engine/config/limits.h"
#include "engine/config/parallelism.h"
#include "engine/config/precision.h"
#include "engine/run/cache_layout.h"
#include "engine/run/device_kind.h"
#include "engine/run/expansion_rule.h"
#include "engine/weights/weight_source.h"
#include "plan/plan.h"

namespace tilewright {

class Communicators;

// Where a step's work goes. Launches on one stream don't overlap, so they share a workspace.
struct Queue {
  Device* device = nullptr;
  Stream stream = nullptr;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
  Communicators* comms = nullptr;  // to the other ranks
  tw::BadIndexCounts* bad_indices = nullptr;
};

// Which steps launch an operation. It has a row for each of their tokens, or else for each sequence that samples.
enum class Launched { in_every_step, in_prefill, in_decode, for_sampled_rows };

// What one layer does with an operation. Only those that can be tuned need say, since only their times are added up.
struct OperationUse {
  Launched launched = Launched::in_every_step;
  int64_t times = 1;    // in one such step
  std::string weights;  // a GEMM's name for people, like "down_proj"
};

// A problem that a model launches. It has a plan once the model is loaded.
struct Operation {
  struct Operand {
    Operand(int position, const Tensor& tensor) : position(position), tensor(&tensor) {}
    // Null where the problem has no such operand.
    Operand(int position, const Tensor* tensor) : position(position), tensor(tensor) {}
    Operand(int position, const std::optional<Tensor>& tensor) : Operand(position, tensor ? &*tensor : nullptr) {}

    int position;
    const Tensor* tensor;
  };

  void launch(const Queue& queue, std::initializer_list<Operand> operands, float scalar = 0) const;

  Problem problem;
  std::optional<Plan> plan;
  int64_t uses = 0;                      // how many layers asked for it
  std::map<Launched, int64_t> launches;  // by all of them, in one step
  std::set<std::string> weights;
};

// A weight as `gemm` and `moe` take it.
struct Matrices {
  const Tensor* values = nullptr;
  const Tensor* scales = nullptr;  // if the values are FP8
};

// Which device a model is built for.
struct Placement {
  DeviceKind device;
  Parallelism parallelism;
  int64_t rank = 0;  // within its replica
};

// All that one rank of a model needs of its device, known from config.json alone. Layers declare their needs here as
// they are built, and keep the references that they get; `Resources` later gives the tensors memory and the operations
// plans. So the problems that are tuned, the memory that is planned and the model that runs have one source.
class ModelBuilder {
 public:
  // A `cache` has a row for each page, and a `state` one for each slot. A `view` is part of every row of a cache.
  enum class Role { weight, table, scratch, cache, state, view };
  using TableFiller = std::function<std::vector<float>()>;

  struct Memory {
    Role role;
    std::string name;
    Tensor tensor;
    std::vector<WeightSource> sources;      // of a weight, stacked by rows; its scales have none of their own
    TableFiller fill;                       // of a table
    const Tensor* scales = nullptr;         // of an FP8 weight
    std::vector<std::string> stored_names;  // of a cache's scale: the tensors that may hold it
    std::vector<WeightSource> consumers;    // of a static input scale: the weights that each have their own
    const LayerCache* layer = nullptr;      // of a layer's cache
    const Tensor* within = nullptr;         // of a view
    int64_t offset = 0;                     // of both, in bytes: within the layer's part of a page
  };

  // Every tensor of a well-formed safetensors file is aligned to this many bytes, but only half of them to more.
  static constexpr int kMappedAlignment = 8;
  // Stands for either FP8 format, until `Resources` puts the card's in its place.
  static constexpr DType kFp8 = DType::e4m3fn;

  // `limits` are resolved, and are those of one attention group.
  ModelBuilder(const EngineLimits& limits, Precision precision, const Placement& placement);
  ModelBuilder(const ModelBuilder&) = delete;
  ModelBuilder& operator=(const ModelBuilder&) = delete;

  const EngineLimits& limits() const { return limits_; }
  const Precision& precision() const { return precision_; }
  const Parallelism& parallelism() const { return placement_.parallelism; }
  Platform platform() const { return placement_.device.platform; }
  DType dtype() const { return precision_.dtype(); }

  // The ranks that shard the heads of the same requests.
  RankGroup attention_group() const;
  int64_t group_index() const { return placement_.rank / parallelism().group_ranks(); }
  // Every rank, with the tokens of all attention groups.
  RankGroup all_ranks() const;
  // This rank alone, with its group's tokens.
  RankGroup this_rank() const { return {.tokens = limits_.step_tokens}; }

  // Whether kernels read the checkpoint's mapping in place: on `cpu`, for a model that is neither sharded nor
  // quantised. Then weights cannot be stacked, and the problems that read them must say so with `weight_alignment()`.
  // `emu` could too, but it runs what its GPU would.
  bool maps_weights() const;
  // A value for the `align` key.
  int weight_alignment() const { return maps_weights() ? kMappedAlignment : 0; }

  // Asking twice for the same problem, or for the same name and shape, gives the same object.
  const Operation& operation(std::string_view op, Problem::Settings settings, const Problem::Settings& more = {},
                             const OperationUse& use = {});
  // Vectors laid end to end.
  const Tensor& vector(const std::vector<WeightSource>& sources, DType dtype);
  // [sources, rows], in the model's type.
  const Tensor& vectors(const std::vector<WeightSource>& sources);
  // The sources stacked by rows. They are held in one format, and each begins at a multiple of its row_unit.
  Matrices matrix(const std::vector<WeightSource>& sources);
  // One for each source, along a first dimension.
  Matrices matrices(const std::vector<WeightSource>& sources);
  // fp32 [1, 1]: the largest of the static input scales of weights that share an input.
  const Tensor& input_scale(const std::vector<WeightSource>& consumers);
  const Tensor& table(const std::string& name, DType dtype, std::initializer_list<int64_t> shape,
                      const TableFiller& fill);
  const Tensor& constant(float value, DType dtype, std::initializer_list<int64_t> shape);
  // int32: 0, 1, 2 and so on.
  const Tensor& arange(int64_t count);
  const Tensor& scratch(const std::string& name, DType dtype, std::initializer_list<int64_t> shape);
  // Scratch of [the group's tokens, width].
  const Tensor& activations(const std::string& name, const RankGroup& group, int64_t width);
  // A layer that caches the tokens which `mask` lets it see. Step::pages_of gives its block table.
  const LayerCache& layer_cache(const std::string& module, LocalMask mask = {});
  // [pages, page, the shape of a token's entry], which has at most two dimensions. Pages need not be adjacent.
  const Tensor& cache(const LayerCache& layer, const std::string& name, DType dtype,
                      std::initializer_list<int64_t> entry);
  // [slots, shape]: a recurrent state of each sequence, for Step::state_in and state_out.
  const Tensor& state(const std::string& name, DType dtype, std::initializer_list<int64_t> shape);
  // fp32 [1]: the scale of an FP8 cache. It is the first of these tensors that the checkpoint has, or else 1.
  const Tensor& cache_scale(const std::vector<std::string>& stored_names);
  // Once, after the last layer. Gives the layers their block tables, and the pools the sizes that the limits ask for.
  void lay_out_caches();
  // Before the caches have memory. No problem depends on their size.
  void resize_caches(int64_t pages, int64_t states);
  // Asks that Step::token_counts have at least this many entries.
  void require_token_counts(int64_t entries) { token_counts_ = std::max(token_counts_, entries); }
  // Asks that Step::expanded have the sequences that this rule picks.
  void set_expansion_rule(const ExpansionRule& rule) { expansion_rule_ = rule; }
  // Asks that all Step::positions of a sequence with more than this many tokens be larger by that number.
  void set_short_context(int64_t tokens) { limits_.short_context = tokens; }
  // Says that tensors whose names begin so are not needed, and that this is no mistake.
  void skip(const std::string& prefix) { skipped_.push_back(prefix); }
  // Says that only other ranks need this source's tensors.
  void leave_to_other_ranks(const WeightSource& source) { elsewhere_.push_back(source); }

  std::deque<Operation>& operations() { return operations_; }
  const std::deque<Operation>& operations() const { return operations_; }
  std::deque<Memory>& memory() { return memory_; }
  const std::deque<Memory>& memory() const { return memory_; }
  const CachePools& pools() const { return pools_; }
  int64_t token_counts() const { return token_counts_; }
  const ExpansionRule& expansion_rule() const { return expansion_rule_; }
  const std::vector<std::string>& skipped_prefixes() const { return skipped_; }
  const std::vector<WeightSource>& sources_elsewhere() const { return elsewhere_; }

 private:
  const Tensor& declare(Memory memory);
  void share_pages(int64_t page_bytes);
  // `count` matrices, or with zero, one without that dimension.
  Matrices declare_matrices(const std::vector<WeightSource>& sources, int64_t count, int64_t rows, int64_t k);

  EngineLimits limits_;
  Precision precision_;
  Placement placement_;
  std::deque<Operation> operations_;
  std::deque<Memory> memory_;
  std::map<std::string, Operation*> operation_by_line_;
  std::map<std::string, const Memory*> memory_by_name_;
  std::deque<LayerCache> layer_caches_;
  CachePools pools_;
  int64_t token_counts_ = 0;
  ExpansionRule expansion_rule_;
  std::vector<std::string> skipped_;
  std::vector<WeightSource> elsewhere_;
};

}  // namespace tilewright
