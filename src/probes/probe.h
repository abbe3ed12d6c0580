#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "backends/device.h"
#include "jit/jit.h"

// The emulator never runs a primitive's instruction. Probes show that a card and the emulator agree on what it does.
namespace tilewright {

using ProbeWords = std::vector<uint32_t>;

// When two outputs count as the same. Any NaN is as good as another.
struct ProbeTolerance {
  DType type = DType::int32;  // of the elements that a word holds
  // If both are zero the bits must match, down to the sign of a zero.
  double relative = 0;
  double absolute = 0;
};

// Gives the input `word` of a thread, which is numbered through the whole grid.
using ProbeDraw = std::function<uint32_t(std::mt19937& random, int thread, int word)>;

struct PrimitiveProbe {
  std::string name;
  KernelSource source;
  int blocks = 1;
  int input_words = 0;  // of a thread
  int output_words = 0;
  ProbeDraw draw;
  ProbeTolerance tolerance;
  std::optional<TensorMapDescription> tensor_map;  // for a probe that takes one; it has no base yet
  bool maps_outputs = false;                       // and not the inputs

  size_t input_count() const { return static_cast<size_t>(blocks) * source.threads * input_words; }
  size_t output_count() const { return static_cast<size_t>(blocks) * source.threads * output_words; }

  // The same on every machine.
  ProbeWords seeded_inputs() const;
  ProbeWords run(Device& device, Jit& jit, const ProbeWords& inputs) const;
  // Describes the first difference, if there is one. `oracle` names where `expected` came from.
  std::optional<std::string> find_mismatch(const ProbeWords& inputs, const ProbeWords& outputs,
                                           const ProbeWords& expected, std::string_view oracle) const;
};

// Those of all the primitives that `target` has.
std::vector<PrimitiveProbe> probes_for(const Target& target);

}  // namespace tilewright
