#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>

#include "hub/http.h"

namespace tilewright {

// An answer that says to come back later: 408, 429 or 5xx.
class HubBusy : public TransientError {
 public:
  HubBusy(const std::string& message, std::optional<int64_t> retry_after)
      : TransientError(message), retry_after_(retry_after) {}

  // In seconds, if the hub says.
  std::optional<int64_t> retry_after() const { return retry_after_; }

 private:
  std::optional<int64_t> retry_after_;
};

// Paces the tries of one request.
class Backoff {
 public:
  // Sleeps until the next try is due. Throws NetworkError if there is to be none, or TransferStopped.
  void wait_after(const TransientError& error, const std::stop_token& stop);

 private:
  int failures_ = 0;
};

}  // namespace tilewright
