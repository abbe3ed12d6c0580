#include "hub/side_by_side.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

namespace tilewright {
namespace {

// As many as Hugging Face's own client has, so hubs and mirrors expect it.
constexpr size_t kMaxTransfers = 8;

}  // namespace

void run_side_by_side(size_t count, const Transfer& transfer) {
  std::stop_source stop;
  std::atomic<size_t> next = 0;
  std::exception_ptr first_failure;
  const auto work = [&] {
    try {
      for (size_t index = next++; index < count && !stop.stop_requested(); index = next++) {
        transfer(index, stop.get_token());
      }
    } catch (...) {
      // Only one caller gets true.
      if (stop.request_stop()) first_failure = std::current_exception();
    }
  };
  std::vector<std::jthread> helpers;
  for (size_t running = 1; running < std::min(count, kMaxTransfers); ++running) {
    try {
      helpers.emplace_back(work);
    } catch (const std::system_error&) {
      break;  // at a limit on threads, fewer do the work
    }
  }
  work();
  helpers.clear();
  if (first_failure) std::rethrow_exception(first_failure);
}

}  // namespace tilewright
