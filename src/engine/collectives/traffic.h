#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tilewright {

enum class Collective { all_reduce, reduce_scatter, all_gather, all_to_all };

constexpr std::array<std::string_view, 4> kCollectiveNames{"all_reduce", "reduce_scatter", "all_gather", "all_to_all"};
constexpr std::string_view name_of(Collective kind) { return kCollectiveNames.at(static_cast<size_t>(kind)); }

// What one rank has done. A call's bytes are those of the whole tensor, or for all_to_all those that the rank receives.
struct Traffic {
  void count(Collective collective, int64_t call_bytes) {
    ++calls[static_cast<size_t>(collective)];
    bytes[static_cast<size_t>(collective)] += call_bytes;
  }

  Traffic& operator+=(const Traffic& other) {
    steps += other.steps;
    for (size_t i = 0; i < calls.size(); ++i) {
      calls[i] += other.calls[i];
      bytes[i] += other.bytes[i];
    }
    return *this;
  }

  int64_t steps = 0;
  std::array<int64_t, kCollectiveNames.size()> calls{}, bytes{};
};

}  // namespace tilewright
