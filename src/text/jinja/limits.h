#pragma once

#include <cstddef>
#include <cstdint>

// Templates come with models and messages come from clients, so neither may exhaust the stack or the memory.
namespace tilewright::jinja {

constexpr int kMaxValueDepth = 128;             // lists and dicts inside each other
constexpr int kMaxSyntaxDepth = 200;            // blocks or operators inside each other
constexpr int kMaxRenderDepth = 600;            // the same while rendering, through macro calls
constexpr size_t kMaxBytes = size_t{64} << 20;  // of the output, and of any one value
constexpr int64_t kMaxRangeItems = 100'000;     // as in Jinja's sandbox
constexpr int64_t kMaxSteps = 50'000'000;

}  // namespace tilewright::jinja
