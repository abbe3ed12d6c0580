#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

// Templates come with models and messages come from clients, so neither may exhaust the stack, the memory or the time.
namespace tilewright::jinja {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr size_t kMaxNameBytes = 256;
constexpr int kMaxValueDepth = 128;             // lists and dicts inside each other
constexpr int kMaxSyntaxDepth = 200;            // blocks or operators inside each other
constexpr int kMaxRenderDepth = 600;            // the same while rendering, through macro calls
constexpr size_t kMaxArguments = 256;           // of one call; `map` recurses once for each
constexpr size_t kMaxBytes = size_t{64} << 20;  // of the output, and of any one value
constexpr int64_t kMaxRangeItems = 100'000;     // as in Jinja's sandbox

// The steps that one rendering may take. While it lives, the functions below draw on it from the same thread, so that
// work deep inside a value is counted too. Without one they do nothing.
class StepBudget {
 public:
  explicit StepBudget(int64_t steps);
  ~StepBudget();
  StepBudget(const StepBudget&) = delete;
  StepBudget& operator=(const StepBudget&) = delete;

 private:
  friend void spend(size_t steps);

  int64_t limit_;
  int64_t spent_ = 0;
};

// These throw once the budget is spent. A step is about as much work as one operator.
void spend(size_t steps);
// Making costs more than reading, so that the steps bound the memory too.
inline void spend_on_making(size_t bytes) { spend(bytes / 32); }
inline void spend_on_reading(size_t bytes) { spend(bytes / 256); }
// At worst, all of `part` is compared at each place in `text`.
void spend_on_search(std::string_view text, std::string_view part);

}  // namespace tilewright::jinja
