#include "hub/backoff.h"

#include <chrono>
#include <cmath>
#include <condition_variable>
#include <mutex>
#include <random>

#include "hub/side_by_side.h"
#include "support/log.h"

namespace tilewright {
namespace {

// No answer at all is mostly a machine with no network, whose user should soon be told.
constexpr int kMaxTriesIfBusy = 6, kMaxTriesIfSilent = 4;
constexpr double kFirstWaitSeconds = 0.5;
// The hub counts requests in windows of five minutes.
constexpr int64_t kMaxWaitSeconds = 600;
constexpr double kNoticeableSeconds = 2;
// So that ranks that were refused together don't come back together.
constexpr double kMaxJitter = 1.25;

}  // namespace

void Backoff::wait_after(const TransientError& error, const std::stop_token& stop) {
  const auto* busy = dynamic_cast<const HubBusy*>(&error);
  if (++failures_ >= (busy != nullptr ? kMaxTriesIfBusy : kMaxTriesIfSilent)) {
    throw NetworkError(fmt::format("{} (tried {} times)", error.what(), failures_));
  }
  const std::optional<int64_t> asked = busy != nullptr ? busy->retry_after() : std::nullopt;
  if (asked && *asked > kMaxWaitSeconds) {
    throw NetworkError(fmt::format("{}, and asks to come back in {} s", error.what(), *asked));
  }
  std::random_device random;
  const double seconds = (asked ? static_cast<double>(*asked) : std::ldexp(kFirstWaitSeconds, failures_ - 1)) *
                         std::uniform_real_distribution(1.0, kMaxJitter)(random);
  log_at(seconds < kNoticeableSeconds ? LogLevel::info : LogLevel::warning, "{}; trying again in {:.1f} s",
         error.what(), seconds);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, std::chrono::duration<double>(seconds), [] { return false; });
  if (stop.stop_requested()) throw TransferStopped();
}

}  // namespace tilewright
