#include "engine/run/memory_plan.h"

#include <algorithm>
#include <cmath>

#include "support/log.h"

namespace tilewright {
namespace {

// Of what is free. The driver rounds allocations up, and needs some for graphs.
constexpr double kUsableShare = 0.98;

std::string describe(const MemoryNeeds& needs, int64_t pages, const EngineLimits& limits) {
  const double cache = needs.page * static_cast<double>(pages);
  return fmt::format("{} (weights {}, KV cache {} for {} tokens, activations {})",
                     in_units(needs.weights + cache + needs.activations), in_units(needs.weights), in_units(cache),
                     pages * limits.page, in_units(needs.activations));
}

}  // namespace

std::string in_units(double bytes) {
  return bytes < 1e8 ? fmt::format("{:.2f} MB", bytes / 1e6) : fmt::format("{:.2f} GB", bytes / 1e9);
}

MemoryNeeds MemoryNeeds::of(const ModelBuilder& builder, size_t workspace_bytes) {
  using Role = ModelBuilder::Role;
  MemoryNeeds needs{.activations = static_cast<double>(workspace_bytes)};
  for (const ModelBuilder::Memory& memory : builder.memory()) {
    if (memory.role == Role::cache) {
      needs.page += static_cast<double>(memory.tensor.slice(0, 0, 1).extent_bytes());
    } else if (memory.tensor.data == nullptr) {
      (memory.role == Role::weight ? needs.weights : needs.activations) +=
          static_cast<double>(memory.tensor.extent_bytes());
    }
  }
  return needs;
}

double MemoryBudget::bytes() const {
  return std::min(fraction * total, kUsableShare * free) / static_cast<double>(sharers);
}

int64_t fitting_pages(const MemoryNeeds& needs, const EngineLimits& limits, const MemoryBudget& budget) {
  const double fitting = std::floor((budget.bytes() - needs.weights - needs.activations) / needs.page);
  return static_cast<int64_t>(std::clamp(fitting, 0.0, static_cast<double>(limits.cache_pages)));
}

int64_t plan_cache_pages(const MemoryNeeds& needs, const EngineLimits& limits, const MemoryBudget& budget) {
  const int64_t pages = fitting_pages(needs, limits, budget);
  const int64_t fewest = limits.pages_for(limits.context);
  if (pages >= fewest) {
    log_at(LogLevel::info, "planning {} of {} on {}", describe(needs, pages, limits), in_units(budget.bytes()),
           budget.device);
    return pages;
  }
  const double allowed = budget.fraction * budget.total;
  std::string bound = kUsableShare * budget.free < allowed
                          ? fmt::format("{} are free", in_units(budget.free))
                          : fmt::format("--mem-fraction-static {} allows {}", budget.fraction, in_units(allowed));
  if (budget.sharers > 1)
    bound += fmt::format(", or {} for each of {} ranks", in_units(budget.bytes()), budget.sharers);
  const std::string advice =
      pages >= 1 ? fmt::format("--context {} would fit", pages * limits.page) : "that leaves no room for a KV cache";
  fail(ErrorKind::out_of_memory, "the model needs {} but {} has {}, of which {}; {}", describe(needs, fewest, limits),
       budget.device, in_units(budget.total), bound, advice);
}

}  // namespace tilewright
