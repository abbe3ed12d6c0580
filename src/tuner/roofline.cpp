#include "tuner/roofline.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/peaks.h"
#include "plan/registry.h"
#include "tuner/workload.h"

namespace tilewright::tuner {
namespace {

constexpr double kMicrosecondsPerSecond = 1e6;

double measure_copy_bandwidth(Device& device) {
  constexpr int64_t kMinBytes = int64_t{256} << 20;
  const DeviceInfo& info = device.info();
  const size_t bytes = std::min(std::max(kMinBytes, 8 * info.last_level_cache_bytes), info.memory_bytes / 8);
  const OwnedStream stream(device);
  const DeviceBuffer from(device, bytes);
  const DeviceBuffer to(device, bytes);
  device.fill(from.data(), 0x5a, bytes, stream.get());
  std::vector<double> times(kMinSamples);
  std::ranges::generate(times, [&] {
    return device.time_us(stream.get(),
                          [&] { device.copy_within_device(to.data(), from.data(), bytes, stream.get()); });
  });
  return 2 * bytes * kMicrosecondsPerSecond / std::ranges::min(times);
}

double measure_gemm_rate(Runtime& runtime, DType multiplied) {
  const DType type = size_of(multiplied) <= 2 ? multiplied : DType::bf16;
  const Problem gemm = parse_problem(fmt::format("gemm:m=4096,n=4096,k=4096,dtype={}", name_of(type)));
  Workload workload(runtime.device());
  const Estimate time = time_plan(workload, prepare(runtime, gemm, {.largest_bucket_only = true}));
  return op_of(gemm).work(gemm, runtime.info().target).flops * kMicrosecondsPerSecond / time.low;
}

}  // namespace

double Roofline::bytes_per_second() {
  if (!bytes_per_second_) {
    const bool on_cpu = runtime_.info().platform == Platform::cpu;
    bytes_per_second_ =
        on_cpu ? cpu::measure_read_bandwidth(runtime_.info()) : measure_copy_bandwidth(runtime_.device());
  }
  return *bytes_per_second_;
}

double Roofline::flops_per_second(DType multiplied) {
  if (!flops_per_second_.contains(multiplied)) {
    const bool on_cpu = runtime_.info().platform == Platform::cpu;
    const double rate =
        on_cpu ? cpu::measure_peak_flops(runtime_.info(), multiplied) : measure_gemm_rate(runtime_, multiplied);
    flops_per_second_.emplace(multiplied, rate);
  }
  return flops_per_second_.at(multiplied);
}

Roofline::Bound Roofline::bound(const Work& work) {
  return Rates{bytes_per_second(), work.flops == 0 ? 0 : flops_per_second(work.multiplied)}.bound(work);
}

Roofline::Bound Roofline::Rates::bound(const Work& work) const {
  const double memory_seconds = work.bytes / bytes_per_second;
  const double compute_seconds = work.flops == 0 ? 0 : work.flops / flops_per_second;
  const double time_us = std::max(memory_seconds, compute_seconds) * kMicrosecondsPerSecond;
  return {time_us, memory_seconds >= compute_seconds, work, *this};
}

double Roofline::Bound::fraction(double launch_us) const {
  // A launch that set the ceiling gets exactly 1, whichever way its rate was rounded.
  constexpr double kRounding = 1e-12;
  return std::abs(time_us - launch_us) <= kRounding * launch_us ? 1 : time_us / launch_us;
}

void BestRates::observe(const Work& work, double time_us) {
  if (time_us <= 0) return;
  bytes_per_second_ = std::max(bytes_per_second_, work.bytes * kMicrosecondsPerSecond / time_us);
  double& flops = flops_per_second_[work.multiplied];
  flops = std::max(flops, work.flops * kMicrosecondsPerSecond / time_us);
}

Roofline::Bound BestRates::raise(const Roofline::Bound& bound) const {
  const auto seen = flops_per_second_.find(bound.work.multiplied);
  const double flops = seen == flops_per_second_.end() ? 0 : seen->second;
  const Roofline::Rates rates{std::max(bound.rates.bytes_per_second, bytes_per_second_),
                              std::max(bound.rates.flops_per_second, flops)};
  return rates.bound(bound.work);
}

}  // namespace tilewright::tuner
