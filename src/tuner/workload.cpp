#include "tuner/workload.h"

#include <algorithm>
#include <cmath>

#include "plan/op.h"
#include "plan/registry.h"
#include "support/arithmetic.h"

namespace tilewright::tuner {
namespace {

constexpr int64_t kOperandAlignment = 256;
// Far above the resolution of any timer, and short enough to slip between a busy machine's interruptions.
constexpr double kShortestSampleUs = 300;
// Beyond this, the host's part in a launch's time is a few per cent at most.
constexpr double kLongestReplayedUs = 1000;
constexpr double kMaxLaunchesPerSample = 256;

size_t room_for(const HostTensor& tensor) { return round_up(std::ssize(tensor.storage()), kOperandAlignment); }

// A timer may read zero for an empty problem, and times are divided by.
double time_of_one(double total_us, int launches) {
  constexpr double kNanosecond = 1e-3;
  return std::max(total_us / launches, kNanosecond);
}

size_t count_copies(const DeviceInfo& device, double touched_bytes, double copy_bytes) {
  constexpr double kMaxCopies = 1 << 14;
  const double cold_bytes = 2.0 * device.last_level_cache_bytes;
  const double wanted = std::ceil(cold_bytes / std::clamp(touched_bytes, 1.0, copy_bytes));
  const double affordable = std::min(2 * cold_bytes, device.memory_bytes / 4.0) / copy_bytes;
  return static_cast<size_t>(std::clamp(std::min(wanted, affordable), 1.0, kMaxCopies));
}

}  // namespace

void Workload::reserve(DeviceBuffer& buffer, size_t bytes) {
  if (buffer.bytes() >= bytes) return;
  device_.synchronize(stream_.get());
  buffer = {};  // first, so that both need not fit
  // Room to spare saves the next problem, which is often a little larger, from faulting every page in again.
  buffer = DeviceBuffer(device_, bytes + bytes / 8);
}

void Workload::load(const Problem& problem, const TestCase& inputs) {
  const size_t operands = inputs.operands.size();
  size_t copy_bytes = 0;
  for (const HostTensor& tensor : inputs.operands) copy_bytes += room_for(tensor);
  const DeviceInfo& info = device_.info();
  const size_t copies = count_copies(info, op_of(problem).work(problem, info.target).bytes, copy_bytes);
  reserve(operands_, copies * copy_bytes);
  views_.assign(copies * operands, {});
  calls_.assign(copies, {.scalars = inputs.scalars, .stream = stream_.get()});
  next_call_ = 0;

  std::byte* first = operands_.data();
  for (size_t operand = 0; operand < operands; ++operand) {
    const HostTensor& tensor = inputs.operands[operand];
    if (!tensor.present()) continue;
    device_.copy_to_device(first, tensor.storage().data(), tensor.storage().size(), stream_.get());
    for (size_t copy = 0; copy < copies; ++copy) {
      Tensor& view = views_[copy * operands + operand] = tensor.view_in(first + copy * copy_bytes);
      calls_[copy].operands[operand] = &view;
    }
    first += room_for(tensor);
  }
  for (size_t done = 1; done < copies; done *= 2) {
    device_.copy_within_device(operands_.data() + done * copy_bytes, operands_.data(),
                               std::min(done, copies - done) * copy_bytes, stream_.get());
  }
  device_.synchronize(stream_.get());
}

void Workload::enqueue(const Plan& plan, int launches) {
  for (int launch = 0; launch < launches; ++launch) {
    Call& call = calls_[next_call_++ % calls_.size()];
    call.workspace = workspace_.data();
    call.workspace_bytes = workspace_.bytes();
    plan.launch(call);
  }
}

double Workload::time_launches(const Plan& plan, int launches) {
  return time_of_one(device_.time_us(stream_.get(), [&] { enqueue(plan, launches); }), launches);
}

// A host takes as long to launch a small kernel as a GPU does to run it, which would hide the differences between
// configs. A replay goes round all the copies of the operands, so that the next one finds none of its own in the cache.
double Workload::time_replay(const Plan& plan, int min_launches, Batch& batch) {
  if (!batch.graph || batch.workspace_bytes != workspace_.bytes()) {
    batch.launches =
        static_cast<int>(std::min<double>(round_up(min_launches, std::ssize(calls_)), kMaxLaunchesPerSample));
    batch.workspace_bytes = workspace_.bytes();
    batch.graph = device_.capture(stream_.get(), [&] { enqueue(plan, batch.launches); });
  }
  // The device is busy with this one while the host starts the next.
  batch.graph->replay(stream_.get());
  return time_of_one(device_.time_us(stream_.get(), [&] { batch.graph->replay(stream_.get()); }), batch.launches);
}

Sampler Workload::cold_sampler(const Plan& plan) {
  reserve(workspace_, plan.workspace_bytes());
  // The fastest launch so far sizes the batch, since the first pays for cold code and sleeping threads.
  return [this, &plan, fastest_us = 0.0, batch = std::make_shared<Batch>()]() mutable {
    const bool on_cpu = device_.info().platform == Platform::cpu;
    if (fastest_us == 0) {
      fastest_us = time_launches(plan, 1);
      if (fastest_us >= (on_cpu ? kShortestSampleUs : kLongestReplayedUs)) return fastest_us;
    }
    const auto launches = static_cast<int>(std::min(std::ceil(kShortestSampleUs / fastest_us), kMaxLaunchesPerSample));
    const bool replays = !on_cpu && fastest_us < kLongestReplayedUs;
    const double time_us = replays ? time_replay(plan, launches, *batch) : time_launches(plan, launches);
    fastest_us = std::min(fastest_us, time_us);
    return time_us;
  };
}

Sampler Workload::sampler(const Plan& plan) {
  Sampler sample = cold_sampler(plan);
  constexpr double kLongLaunchUs = 20e3;
  if (sample() < kLongLaunchUs) sample();
  return sample;
}

Estimate time_plan(Workload& workload, const Plan& plan) {
  constexpr double kEnoughUs = 100e3;
  constexpr int kMaxSamples = 201;
  const Problem& problem = plan.problem();
  workload.load(problem, op_of(problem).make_case(problem, plan.device().info().target, 0));
  const Sampler sample = workload.sampler(plan);
  std::vector<double> samples;
  double total_us = 0;
  while (samples.size() < kMinSamples || (total_us < kEnoughUs && samples.size() < kMaxSamples)) {
    total_us += samples.emplace_back(sample());
  }
  return estimate(std::move(samples));
}

}  // namespace tilewright::tuner
