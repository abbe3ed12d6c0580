#include "bench/peers/pacer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "support/error.h"

namespace tilewright::peers {
namespace {

// A device that starts each piece of work once the host has enqueued it and the piece before has ended.
struct Queue {
  std::vector<double> launch_us;  // by variant
  double enqueue_us;
  bool calls_synchronise = false;

  Timing operator()(const Burst& burst) const {
    constexpr double kFillUs = 200;
    double host = 0;
    double device = burst.fills * kFillUs;
    const auto launch = [&](int count) {
      for (int i = 0; i < count; ++i) {
        host += enqueue_us;
        device = std::max(device, host) + launch_us.at(burst.variant);
        if (calls_synchronise) host = device;
      }
    };
    launch(burst.warm_launches);
    const double start = device;
    launch(burst.timed_launches);
    return {device - start, start, host};
  }
};

TEST(Pacer, TheCostOfACallIsInNobodysTime) {
  for (const double enqueue_us : {2.0, 60.0, 3000.0}) {
    for (const double launch_us : {4.0, 300.0, 50e3}) {
      Pacer pacer(Queue{{launch_us}, enqueue_us}, 1, true);
      EXPECT_NEAR(pacer.sample_us(), launch_us, 1e-6) << enqueue_us;
    }
  }
}

TEST(Pacer, RepeatsASampleDuringWhichTheHostStalled) {
  Queue queue{{5}, 2};
  Pacer pacer(std::ref(queue), 1, true);
  queue.enqueue_us = 100;
  EXPECT_NEAR(pacer.sample_us(), 5, 1e-6);
}

TEST(Pacer, KeepsTheFastestVariantAndSizesItsBurstForIt) {
  Pacer pacer(Queue{{900, 100, 400}, 2}, 3, true);
  EXPECT_EQ(pacer.burst().variant, 1);
  EXPECT_EQ(pacer.burst().timed_launches, 10);
  EXPECT_NEAR(pacer.sample_us(), 100, 1e-6);
}

TEST(Pacer, RefusesACallThatSynchronises) { EXPECT_THROW(Pacer(Queue{{50}, 20, true}, 1, true), Error); }

TEST(Pacer, FillsNothingWhereLaunchesAreNotQueued) {
  const Pacer pacer(Queue{{50}, 0, true}, 1, false);
  EXPECT_EQ(pacer.burst().fills, 0);
  EXPECT_EQ(pacer.burst().warm_launches, 0);
}

}  // namespace
}  // namespace tilewright::peers
