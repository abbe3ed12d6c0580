#pragma once

#include <map>
#include <optional>

#include "plan/op.h"
#include "plan/runtime.h"

namespace tilewright::tuner {

// What a device was seen to do at best. Each limit is measured once, when it is first needed.
class Roofline {
 public:
  explicit Roofline(Runtime& runtime) : runtime_(runtime) {}

  // On `cpu`, of reading; on a GPU, of a copy, counting both directions.
  double bytes_per_second();
  // On `cpu`, of the multiply-add units; on a GPU, of this library's own GEMM at a large size.
  double flops_per_second(DType multiplied);

  struct Bound;
  struct Rates {
    double bytes_per_second = 0;
    double flops_per_second = 0;

    Bound bound(const Work& work) const;
  };
  struct Bound {
    double time_us = 0;
    bool by_memory = true;
    // What those two follow from.
    Work work;
    Rates rates;

    // The fraction of the roofline that a launch of this time reaches.
    double fraction(double launch_us) const;
  };
  // The minimum time that the work could take.
  Bound bound(const Work& work);

 private:
  Runtime& runtime_;
  std::optional<double> bytes_per_second_;
  std::map<DType, double> flops_per_second_;
};

// The best rates that the timed work of one run reached on one device. A kernel can beat what Roofline measures, so a
// bound is raised to these before it is shown.
class BestRates {
 public:
  void observe(const Work& work, double time_us);
  Roofline::Bound raise(const Roofline::Bound& bound) const;

 private:
  double bytes_per_second_ = 0;
  std::map<DType, double> flops_per_second_;
};

}  // namespace tilewright::tuner
