#pragma once

#include "backends/device.h"
#include "templates/common/bad_index.h"

namespace tilewright {

// Where a GPU's kernels tell the host of a bad index, which it could not see before the launch. One serves any number
// of plans, threads and streams. It must outlive the launches and the graphs that were given its counts.
class BadIndexReport {
 public:
  explicit BadIndexReport(Device& device);
  ~BadIndexReport();
  BadIndexReport(const BadIndexReport&) = delete;
  BadIndexReport& operator=(const BadIndexReport&) = delete;

  tw::BadIndexCounts* counts() const { return counts_; }

 private:
  Device& device_;
  tw::BadIndexCounts* counts_;
};

// Throws, naming the operands, if kernels have reported anything since it last threw. It only reads host memory.
void raise_bad_indices(tw::BadIndexCounts& counts, const Device& device);

}  // namespace tilewright
