#include "engine/resources.h"

#include <algorithm>
#include <set>

#include "core/log.h"
#include "core/strings.h"
#include "engine/checkpoint/convert.h"

namespace tilewright {
namespace {

using Role = Blueprint::Role;

// Older checkpoints store RoPE's frequencies, and some with tied embeddings store the head as well.
bool is_redundant(std::string_view tensor) {
  return tensor.ends_with("rotary_emb.inv_freq") || tensor.ends_with("lm_head.weight");
}

std::string gigabytes(double bytes) { return fmt::format("{:.2f} GB", bytes / 1e9); }

}  // namespace

Resources::Resources(Runtime& runtime, Blueprint& blueprint, ModelFiles& files)
    : device_(runtime.device()), checkpoint_(files), stream_(device_), queue_{&device_, stream_.get()} {
  check_weights(blueprint);
  if (blueprint.maps_weights()) map_weights(blueprint);
  check_fit(blueprint);
  for (Blueprint::Memory& memory : blueprint.memory()) {
    if (memory.tensor.data == nullptr) {
      allocate_and_load(memory);
    } else {
      make_resident({memory.tensor.as<char>(), static_cast<size_t>(memory.tensor.extent_bytes())});
    }
  }
  prepare_operations(runtime, blueprint);
}

void Resources::check_weights(Blueprint& blueprint) const {
  std::set<std::string> used;
  for (const Blueprint::Memory& memory : blueprint.memory()) {
    for (const WeightSource& source : memory.sources) used.insert(checkpoint_.require(source.name, source.shape).name);
  }
  std::vector<std::string_view> unused;
  for (const auto& [name, tensor] : checkpoint_.tensors()) {
    if (!used.contains(name) && !is_redundant(name)) unused.push_back(name);
  }
  if (!unused.empty()) {
    log_at(LogLevel::warning, "config.json has no use for {} of the checkpoint's tensors, such as {}", unused.size(),
           in_quotes(unused.front()));
  }
}

void Resources::map_weights(Blueprint& blueprint) const {
  for (Blueprint::Memory& memory : blueprint.memory()) {
    if (memory.sources.size() != 1) continue;
    const StoredTensor& stored = checkpoint_.tensors().at(memory.sources.front().name);
    const bool aligned = reinterpret_cast<uintptr_t>(stored.bytes.data()) % Blueprint::kMappedAlignment == 0;
    // Vectors are too small to matter, so they are copied and keep the full alignment.
    if (aligned && stored.dtype == memory.tensor.dtype && memory.tensor.rank > 1) {
      memory.tensor.data = const_cast<char*>(stored.bytes.data());
    }
  }
}

void Resources::check_fit(Blueprint& blueprint) const {
  std::map<Role, double> bytes;
  double total = 0;
  for (const Blueprint::Memory& memory : blueprint.memory()) {
    if (memory.tensor.data != nullptr) continue;
    bytes[memory.role] += static_cast<double>(memory.tensor.extent_bytes());
    total += static_cast<double>(memory.tensor.extent_bytes());
  }
  const std::string needs =
      fmt::format("{} (weights {}, KV cache {}, activations {})", gigabytes(total), gigabytes(bytes[Role::weight]),
                  gigabytes(bytes[Role::cache]), gigabytes(bytes[Role::scratch] + bytes[Role::table]));
  const auto available = static_cast<double>(device_.info().memory_bytes);
  if (total > available) {
    fail(ErrorKind::out_of_memory, "the model needs {} but {} has {}; fewer tokens or sequences need a smaller cache",
         needs, device_.info().name, gigabytes(available));
  }
  log_at(LogLevel::info, "allocating {} on {}", needs, device_.info().name);
}

void Resources::allocate_and_load(Blueprint::Memory& memory) {
  Tensor& tensor = memory.tensor;
  std::byte* to = buffers_.emplace_back(device_, tensor.extent_bytes()).data();
  tensor.data = to;
  if (memory.role == Role::table)
    device_.copy_to_device(to, memory.fill().data(), tensor.extent_bytes(), queue_.stream);
  for (const WeightSource& source : memory.sources) {
    upload(checkpoint_.tensors().at(source.name), tensor.dtype, to);
    to += source.shape.front() * tensor.strides[0] * size_of(tensor.dtype);
  }
}

// In pieces, so that the host never holds much of the file.
void Resources::upload(const StoredTensor& stored, DType dtype, std::byte* to) const {
  constexpr size_t kPieceBytes = size_t{8} << 20;
  std::string converted;
  for (size_t at = 0; at < stored.bytes.size(); at += kPieceBytes) {
    const std::string_view piece = stored.bytes.substr(at, kPieceBytes);
    if (stored.dtype != dtype) converted = convert_values(piece, *stored.dtype, dtype);
    const std::string_view values = stored.dtype == dtype ? piece : converted;
    device_.copy_to_device(to, values.data(), values.size(), queue_.stream);
    to += values.size();
    drop_from_memory(piece);
  }
}

void Resources::prepare_operations(Runtime& runtime, Blueprint& blueprint) {
  for (Operation& operation : blueprint.operations()) {
    log_at(LogLevel::info, "preparing {}", operation.problem.line());
    operation.plan = prepare(runtime, operation.problem);
    queue_.workspace_bytes = std::max(queue_.workspace_bytes, operation.plan->workspace_bytes());
  }
  queue_.workspace = buffers_.emplace_back(device_, queue_.workspace_bytes).data();
}

}  // namespace tilewright
