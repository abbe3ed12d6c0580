#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/run/model_steps.h"
#include "tuner/bucket_tuner.h"

namespace tilewright::cli {

// The time that one step spends in tuned kernels: the sum of each one's measured time, for each of its launches.
struct StepGain {
  // Like "decode of 4 sequences".
  std::string name() const;
  // Absent unless every problem has its times, since part of a step says little of the rest.
  std::optional<double> speed_up() const;

  ModelStep::Kind kind = ModelStep::Kind::decode;
  int64_t tokens = 0;
  int64_t launches = 0;
  int64_t problems = 0, untimed_problems = 0;
  double default_us = 0, time_us = 0;
};

// What tuning gains a model on one kind of device.
struct ModelGain {
  ModelGain(ModelSteps model, DeviceInfo device, const std::vector<tuner::Outcome>& results);

  // Decode of one sequence, and the longest prefill, if they have a speed-up.
  std::vector<StepGain> headlines() const;
  // For the terminal. Empty if there are no headlines.
  std::string sentence() const;

  ModelSteps model;
  DeviceInfo device;
  std::vector<StepGain> steps;
  std::set<std::string> untimed_ops;  // which have nothing to tune, and so are in no sum
};

}  // namespace tilewright::cli
