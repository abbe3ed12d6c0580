#include "engine/run/model_builder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/formats/quantized_matrix.h"
#include "plan/op.h"
#include "plan/registry.h"

namespace tilewright {
namespace {

int64_t total_rows(const std::vector<WeightSource>& sources) {
  int64_t rows = 0;
  for (const WeightSource& source : sources) rows += source.rows.count + source.padding;
  return rows;
}

// With its shape, a weight's first source tells it from any other.
std::string weight_name(const std::vector<WeightSource>& sources) {
  const WeightSource& first = sources.front();
  return fmt::format("{} from ({}, {})", first.name, first.rows.first, first.columns.first);
}

// An op without the key treats every row alike as it is.
Problem made_deterministic(const Problem& problem) {
  constexpr std::string_view kKey = "deterministic";
  const std::vector<KeySpec>& keys = op_of(problem).schema().keys;
  return std::ranges::find(keys, kKey, &KeySpec::name) == keys.end() ? problem : problem.with(kKey, int64_t{1});
}

// `leading` and then `rest`, without memory.
Tensor dense_of(DType dtype, std::vector<int64_t> leading, std::initializer_list<int64_t> rest) {
  leading.insert(leading.end(), rest);
  if (std::ssize(leading) > kMaxRank) fail(ErrorKind::internal, "a cache has {} dimensions", leading.size());
  Tensor tensor{.dtype = dtype, .rank = static_cast<int>(leading.size())};
  int64_t stride = 1;
  for (int dim = tensor.rank - 1; dim >= 0; --dim) {
    tensor.shape[dim] = leading[dim];
    tensor.strides[dim] = std::exchange(stride, stride * leading[dim]);
  }
  return tensor;
}

}  // namespace

void Operation::launch(const Queue& queue, std::initializer_list<Operand> operands, float scalar) const {
  Call call{.scalars = {scalar},
            .workspace = queue.workspace,
            .workspace_bytes = queue.workspace_bytes,
            .stream = queue.stream};
  call.bad_indices = queue.bad_indices;
  for (const Operand& operand : operands) call.operands[operand.position] = operand.tensor;
  plan->launch(call);
}

ModelBuilder::ModelBuilder(const EngineLimits& limits, Precision precision, const Placement& placement)
    : limits_(limits), precision_(std::move(precision)), placement_(placement) {
  if (placement.device.multiplies_fp4) precision_.allow_fp4_activations();
  parallelism().check();
}

RankGroup ModelBuilder::attention_group() const {
  const int64_t ranks = parallelism().group_ranks();
  return {ranks, placement_.rank % ranks, limits_.step_tokens};
}

RankGroup ModelBuilder::all_ranks() const {
  return {parallelism().tp_size, placement_.rank, limits_.step_tokens * parallelism().attention_groups()};
}

bool ModelBuilder::maps_weights() const {
  return platform() == Platform::cpu && parallelism().tp_size == 1 && !precision_.has_quantized_weights();
}

const Operation& ModelBuilder::operation(std::string_view op, Problem::Settings settings, const Problem::Settings& more,
                                         const OperationUse& use) {
  settings.insert(settings.end(), more.begin(), more.end());
  Problem problem = make_problem(op, settings);
  if (limits_.deterministic) problem = made_deterministic(problem);
  Operation*& known = operation_by_line_[problem.line()];
  if (known == nullptr) known = &operations_.emplace_back(Operation{problem});
  ++known->uses;
  known->launches[use.launched] += use.times;
  if (!use.weights.empty()) known->weights.insert(use.weights);
  return *known;
}

const Tensor& ModelBuilder::declare(Memory memory) {
  const Memory*& known = memory_by_name_[fmt::format("{} {}", memory.name, memory.tensor.describe())];
  if (known == nullptr) known = &memory_.emplace_back(std::move(memory));
  return known->tensor;
}

const Tensor& ModelBuilder::vector(const std::vector<WeightSource>& sources, DType dtype) {
  return declare({Role::weight, weight_name(sources), Tensor::dense(nullptr, dtype, {total_rows(sources)}), sources});
}

const Tensor& ModelBuilder::vectors(const std::vector<WeightSource>& sources) {
  const Tensor values = Tensor::dense(nullptr, dtype(), {std::ssize(sources), sources.front().rows.count});
  return declare({Role::weight, weight_name(sources), values, sources});
}

Matrices ModelBuilder::matrix(const std::vector<WeightSource>& sources) {
  return declare_matrices(sources, 0, total_rows(sources), sources.front().columns.count);
}

Matrices ModelBuilder::matrices(const std::vector<WeightSource>& sources) {
  const WeightSource& each = sources.front();
  return each.transposed ? declare_matrices(sources, std::ssize(sources), each.columns.count, each.rows.count)
                         : declare_matrices(sources, std::ssize(sources), each.rows.count, each.columns.count);
}

Matrices ModelBuilder::declare_matrices(const std::vector<WeightSource>& sources, int64_t count, int64_t rows,
                                        int64_t k) {
  const auto each_of = [count](DType type, int64_t height, int64_t width) {
    return count == 0 ? Tensor::dense(nullptr, type, {height, width})
                      : Tensor::dense(nullptr, type, {count, height, width});
  };
  const std::string name = weight_name(sources);
  const DeviceFormat& held = sources.front().held;
  Tensor values = each_of(held.is_fp8() ? kFp8 : dtype(), rows, k);
  if (held.weights.is_packed()) {
    values =
        each_of(DType::uint8, ceil_div(rows, tw::kPanelRows), formats::packed_layout(held.weights, k).panel_bytes());
  }
  const Tensor* scales = nullptr;
  if (held.is_fp8()) {
    const formats::QuantizedMatrix matrix{held.weights, k};
    scales = &declare({Role::weight, "scales of " + name,
                       each_of(DType::fp32, matrix.scale_row(rows - 1) + 1, ceil_div(k, matrix.scale_span()))});
  }
  return {&declare({Role::weight, name, values, sources, {}, scales}), scales};
}

const Tensor& ModelBuilder::input_scale(const std::vector<WeightSource>& consumers) {
  // For random weights, whose activations have a deviation of about 1.
  constexpr float kWithoutCheckpoint = 1.0F / 16;
  return declare({.role = Role::table,
                  .name = "input scale of " + consumers.front().name,
                  .tensor = Tensor::dense(nullptr, DType::fp32, {1, 1}),
                  .fill = [] { return std::vector{kWithoutCheckpoint}; },
                  .consumers = consumers});
}

const Tensor& ModelBuilder::table(const std::string& name, DType dtype, std::initializer_list<int64_t> shape,
                                  const TableFiller& fill) {
  return declare({Role::table, name, Tensor::dense(nullptr, dtype, shape), {}, fill});
}

const Tensor& ModelBuilder::constant(float value, DType dtype, std::initializer_list<int64_t> shape) {
  const int64_t count = Tensor::dense(nullptr, dtype, shape).elements();
  return table(fmt::format("all {}", value), dtype, shape, [=] { return std::vector<float>(count, value); });
}

const Tensor& ModelBuilder::arange(int64_t count) {
  return table("arange", DType::int32, {count}, [count] {
    std::vector<float> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0.0F);
    return numbers;
  });
}

const Tensor& ModelBuilder::scratch(const std::string& name, DType dtype, std::initializer_list<int64_t> shape) {
  return declare({Role::scratch, name, Tensor::dense(nullptr, dtype, shape)});
}

const Tensor& ModelBuilder::activations(const std::string& name, const RankGroup& group, int64_t width) {
  return scratch(name, dtype(), {group.tokens, width});
}

const LayerCache& ModelBuilder::layer_cache(const std::string& module, LocalMask mask) {
  if (mask.first_visible(limits_.context - 1) == 0) mask = {};
  const auto known = std::ranges::find(layer_caches_, module, &LayerCache::module);
  if (known == layer_caches_.end()) return layer_caches_.emplace_back(LayerCache{module, mask});
  if (known->mask != mask) fail(ErrorKind::unsupported, "layers with different windows share the cache of {}", module);
  return *known;
}

const Tensor& ModelBuilder::cache(const LayerCache& layer, const std::string& name, DType dtype,
                                  std::initializer_list<int64_t> entry) {
  constexpr int64_t kAlignment = 128;  // a GPU's cache line
  Tensor pages = dense_of(dtype, {1, limits_.page}, entry);
  // A thread reads one head at a time, and memory serves long runs much faster than scattered keys.
  if (platform() == Platform::cpu && pages.rank == 4) {
    pages.strides = {pages.strides[0], pages.shape[3], limits_.page * pages.shape[3], 1};
  }
  const size_t declared = memory_.size();
  const Tensor& tensor = declare({.role = Role::cache,
                                  .name = layer.module + " " + name,
                                  .tensor = pages,
                                  .layer = &layer,
                                  .offset = layer.page_bytes});
  if (memory_.size() > declared) {
    std::ranges::find(layer_caches_, layer.module, &LayerCache::module)->page_bytes +=
        round_up(pages.extent_bytes(), kAlignment);
  }
  return tensor;
}

const Tensor& ModelBuilder::state(const std::string& name, DType dtype, std::initializer_list<int64_t> shape) {
  return declare({Role::state, name, dense_of(dtype, {1}, shape)});
}

const Tensor& ModelBuilder::cache_scale(const std::vector<std::string>& stored_names) {
  return declare({.role = Role::table,
                  .name = stored_names.front(),
                  .tensor = Tensor::dense(nullptr, DType::fp32, {1}),
                  .fill = [] { return std::vector<float>{1}; },
                  .stored_names = stored_names});
}

void ModelBuilder::lay_out_caches() {
  const CacheLayout layout = CacheLayout::of(layer_caches_, limits_);
  if (layout.tables.size() > 1) share_pages(layout.page_bytes);
  const bool has_states = std::ranges::find(memory_, Role::state, &Memory::role) != memory_.end();
  pools_ = CachePools::wanted(layout.tables, has_states, limits_);
  resize_caches(pools_.pages, pools_.states);
}

// The one cache comes first, so that it has its memory before its views.
void ModelBuilder::share_pages(int64_t page_bytes) {
  const Memory& pages =
      memory_.emplace_front(Memory{Role::cache, "KV pages", Tensor::dense(nullptr, DType::uint8, {1, page_bytes})});
  for (Memory& memory : memory_) {
    if (memory.layer == nullptr) continue;
    memory.role = Role::view;
    memory.within = &pages.tensor;
    memory.tensor.strides[0] = page_bytes / size_of(memory.tensor.dtype);
  }
}

void ModelBuilder::resize_caches(int64_t pages, int64_t states) {
  pools_.pages = pages;
  pools_.states = states;
  for (Memory& memory : memory_) {
    if (memory.role == Role::cache || memory.role == Role::view) memory.tensor.shape[0] = pages;
    if (memory.role == Role::state) memory.tensor.shape[0] = states;
  }
}

}  // namespace tilewright
