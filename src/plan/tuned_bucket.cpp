#include "plan/tuned_bucket.h"

#include "plan/op.h"
#include "plan/registry.h"

namespace tilewright {

LookupKey lookup_key_of(const Problem& problem, const Target& target) {
  const Op& op = op_of(problem);
  // A GPU's kernel is compiled for an alignment, which decides its loads and its tier. `cpu` runs the same code at any.
  const bool ignores_alignment = target.has(Feature::host_simd) && op.key("align") != nullptr;
  return ignores_alignment ? op.lookup_key(problem.with("align", int64_t{1}), target) : op.lookup_key(problem, target);
}

std::string bucket_name(const Problem& problem, const Target& target) {
  const LookupKey key = lookup_key_of(problem, target);
  std::string name = fmt::format("{} {}", problem.op(), key.match_class);
  for (const LookupKey::Coordinate& coordinate : key.coordinates) name += fmt::format(" {}", coordinate.value);
  return name;
}

}  // namespace tilewright
