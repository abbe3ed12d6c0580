#include "bench/peers/pacer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/error.h"

namespace tilewright::peers {
namespace {

constexpr double kSampleUs = 1000;
// With the fills, and a few kernels to a launch, a burst stays within the driver's queue.
constexpr double kMaxTimedLaunches = 64;
constexpr int kMaxFills = 128;
// Warming up is lost in a launch this long.
constexpr double kLongLaunchUs = 20e3;

bool host_was_ahead(const Timing& timing) {
  // The two clocks don't start and stop at quite the same moments.
  constexpr double kMarginUs = 100;
  return 1.1 * timing.host_us + kMarginUs <= timing.prelude_us;
}

}  // namespace

Pacer::Pacer(Timer timer, int variants, bool queued)
    : timer_(std::move(timer)), queued_(queued), burst_{.fills = queued ? 2 : 0} {
  size_burst(sample_us());
  if (variants == 1) return;
  std::pair<double, int> fastest{HUGE_VAL, 0};
  for (burst_.variant = 0; burst_.variant < variants; ++burst_.variant) {
    fastest = std::min(fastest, {std::min({sample_us(), sample_us(), sample_us()}), burst_.variant});
  }
  burst_.variant = fastest.second;
  size_burst(fastest.first);
}

void Pacer::size_burst(double launch_us) {
  burst_.timed_launches = static_cast<int>(std::min(std::ceil(kSampleUs / launch_us), kMaxTimedLaunches));
  // These push what the fills left out of the cache, so that no timed launch pays for writing it back.
  burst_.warm_launches = queued_ && launch_us < kLongLaunchUs ? (burst_.timed_launches + 1) / 2 : 0;
}

double Pacer::sample_us() {
  while (true) {
    const Timing timing = timer_(burst_);
    // A timer may read zero for an empty problem, and times are divided by.
    constexpr double kNanosecond = 1e-3;
    if (!queued_ || host_was_ahead(timing)) return std::max(timing.device_us / burst_.timed_launches, kNanosecond);
    if (burst_.fills < kMaxFills) {
      burst_.fills *= 2;
    } else if (burst_.timed_launches > 1) {
      burst_.timed_launches /= 2;
      burst_.warm_launches /= 2;
    } else {
      fail(ErrorKind::unsupported, "the host can't get ahead of the device: enqueuing one launch took {:.0f} us",
           timing.host_us);
    }
  }
}

}  // namespace tilewright::peers
