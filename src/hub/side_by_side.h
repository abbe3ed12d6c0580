#pragma once

#include <cstddef>
#include <functional>
#include <stop_token>

#include "support/error.h"

namespace tilewright {

// Ends a transfer that is no longer wanted. It is no NetworkError, so nothing tries again.
class TransferStopped : public Error {
 public:
  TransferStopped() : Error(ErrorKind::io, "the download was stopped") {}
};

using Transfer = std::function<void(size_t index, const std::stop_token& stop)>;

// Runs transfers 0 to count - 1, a few at once. The first to throw stops the others, and its error is thrown when they
// have all ended.
void run_side_by_side(size_t count, const Transfer& transfer);

}  // namespace tilewright
