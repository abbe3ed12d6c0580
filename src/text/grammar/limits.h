#pragma once

#include <cstddef>
#include <cstdint>

#include "support/error.h"

// Schemas come from clients, so none may exhaust the stack, the memory or the time.
namespace tilewright::grammar {

// Of all the schemas of one request together.
constexpr size_t kMaxSchemaBytes = size_t{256} << 10;  // as compact JSON
constexpr int kMaxSubschemas = 5000;
// Equal ones count once. An answer may have to follow all of them at once.
constexpr int kMaxPatterns = 128, kMaxNumberRanges = 256;
constexpr int64_t kMaxStates = 200'000;
// Lists and objects inside each other: in a schema's own JSON, and in an answer.
constexpr int kMaxSchemaDepth = 48;
constexpr int kMaxNesting = 32;
constexpr size_t kMaxPatternBytes = 4096;
constexpr int kMaxPatternDepth = 32;

// The work of one compilation. A step is about as much as following one edge.
class Budget {
 public:
  void spend(size_t steps) {
    spent_ += steps;
    if (spent_ > kMaxSteps) fail(ErrorKind::unsupported, "compiling it is past the limit of {} steps", kMaxSteps);
  }

 private:
  static constexpr size_t kMaxSteps = 20'000'000;

  size_t spent_ = 0;
};

}  // namespace tilewright::grammar
