#include "engine/collectives/collective_check.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/range.h"
#include "support/strings.h"

namespace tilewright {
namespace {

using Kind = Collective;
using Parts = CollectiveCase::Parts;
using Element = uint16_t;  // the bits of a bf16 or an fp16

constexpr int kTimedCalls = 20;
// Of elements that must stay as they are. It keeps equal parts aligned as the engine's are.
constexpr int64_t kGap = 128;

// Where one rank's tensors lie in its buffer.
struct Placement {
  std::vector<Range> parts;
  std::vector<Range> received;  // by all_to_all, which sends `parts`
  int64_t elements = 0;
};

// The elements of part `part`. Only all_to_all has parts that depend on their `sender`.
int64_t count_of(const CollectiveCase& checked, int ranks, int sender, int part) {
  const int64_t total = checked.bytes / static_cast<int64_t>(sizeof(Element));
  const int64_t share = std::max<int64_t>(total / ranks, 1);
  const bool is_exchange = checked.kind == Kind::all_to_all;
  if (checked.parts == Parts::empty) return 0;
  if (checked.parts == Parts::single) return (is_exchange ? sender : part) == ranks - 1 ? share : 0;
  if (checked.parts != Parts::unequal) return share;
  // Odd, so that most parts are misaligned.
  const int64_t weight = 1 + (is_exchange ? 2 * sender + part : part) % ranks;
  return (2 * share * weight / (ranks + 1)) | 1;
}

Placement place(const CollectiveCase& checked, int ranks, int rank) {
  Placement placement{.elements = kGap};
  const auto append = [&](int64_t count) {
    const Range range{placement.elements, count};
    placement.elements += count + (checked.parts == Parts::spaced ? kGap : 0);
    return range;
  };
  for (int r = 0; r < ranks; ++r) placement.parts.push_back(append(count_of(checked, ranks, rank, r)));
  placement.elements += kGap;
  if (checked.kind != Kind::all_to_all) return placement;
  for (int r = 0; r < ranks; ++r) {
    placement.received.push_back(append(count_of(checked, ranks, r, rank)));
    // What is sent may overlap.
    if (checked.parts == Parts::spaced) placement.parts[r].first = kGap + r;
  }
  placement.elements += kGap;
  return placement;
}

Range hull_of(const std::vector<Range>& parts) {
  return {parts.front().first, parts.back().end() - parts.front().first};
}

// Every rank's buffer before the call: values between -2 and 2 that use all of their type's digits.
class Inputs {
 public:
  explicit Inputs(DType dtype) {
    for (size_t i = 0; i < kKinds; ++i) {
      store_value(dtype, &bits_[i], 2 * std::sin(static_cast<double>(i + 1)));
      values_[i] = load_value(dtype, &bits_[i]);
    }
  }

  Element bits(int rank, int64_t index) const { return bits_[pick(rank, index)]; }
  double value(int rank, int64_t index) const { return values_[pick(rank, index)]; }

 private:
  static constexpr size_t kKinds = 1024;

  static size_t pick(int rank, int64_t index) {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    const uint64_t mixed = (static_cast<uint64_t>(index) + (static_cast<uint64_t>(rank) << 40)) * kGoldenRatio;
    return (((mixed ^ (mixed >> 32)) * kGoldenRatio) >> 32) % kKinds;
  }

  std::array<Element, kKinds> bits_{};
  std::array<double, kKinds> values_{};
};

// What one rank's buffer must hold after the call.
class Oracle {
 public:
  Oracle(const CollectiveCase& checked, int ranks, int rank)
      : case_(checked), ranks_(ranks), rank_(rank), inputs_(checked.dtype), placement_(place(checked, ranks, rank)) {}

  const Placement& placement() const { return placement_; }

  std::vector<Element> input() const {
    std::vector<Element> buffer(placement_.elements);
    for (int64_t i = 0; i < placement_.elements; ++i) buffer[i] = inputs_.bits(rank_, i);
    return buffer;
  }

  // Describes a wrong element, or is empty.
  std::string verify(const std::vector<Element>& found) const {
    std::vector<Element> exact = after_copies();
    if (case_.kind == Kind::all_reduce || case_.kind == Kind::reduce_scatter) {
      const Range all = hull_of(placement_.parts);
      const Range summed = case_.kind == Kind::all_reduce ? all : placement_.parts[rank_];
      if (std::string failure = verify_sums(found, summed); !failure.empty()) return failure;
      for (const Range& part : placement_.parts) std::copy_n(&found[part.first], part.count, &exact[part.first]);
    }
    const auto [is, should_be] = std::ranges::mismatch(found, exact);
    return is == found.end() ? "" : complaint(is - found.begin(), *is, load_value(case_.dtype, &*should_be));
  }

 private:
  std::vector<Element> after_copies() const {
    std::vector<Element> buffer = input();
    const auto copy = [&](const Range& to, int sender, int64_t first) {
      for (int64_t i = 0; i < to.count; ++i) buffer[to.first + i] = inputs_.bits(sender, first + i);
    };
    for (int r = 0; r < ranks_; ++r) {
      if (case_.kind == Kind::all_gather) copy(placement_.parts[r], r, placement_.parts[r].first);
      if (case_.kind == Kind::all_to_all) copy(placement_.received[r], r, place(case_, ranks_, r).parts[rank_].first);
    }
    return buffer;
  }

  // The order of a sum is free, and each addition may round to the type.
  std::string verify_sums(const std::vector<Element>& found, const Range& summed) const {
    const double rounding = case_.dtype == DType::bf16 ? 0x1p-8 : 0x1p-11;
    const double growth = std::pow(1 + rounding, ranks_ - 1) - 1;
    for (int64_t i = summed.first; i < summed.end(); ++i) {
      double sum = 0, magnitude = 0;
      for (int r = 0; r < ranks_; ++r) {
        const double value = inputs_.value(r, i);
        sum += value;
        magnitude += std::abs(value);
      }
      const bool is_close = std::abs(load_value(case_.dtype, &found[i]) - sum) <= growth * magnitude;
      if (!is_close) return complaint(i, found[i], sum);
    }
    return {};
  }

  std::string complaint(int64_t index, Element found, double expected) const {
    return fmt::format("element {} of {} on rank {} is {:.5g}; expected {:.5g}", index, placement_.elements, rank_,
                       load_value(case_.dtype, &found), expected);
  }

  CollectiveCase case_;
  int ranks_, rank_;
  Inputs inputs_;
  Placement placement_;
};

}  // namespace

std::string_view name_of(Parts parts) {
  constexpr std::array kNames{"equal", "spaced", "unequal", "single", "empty"};
  return kNames.at(static_cast<size_t>(parts));
}

std::vector<CollectiveCase> collective_cases(int64_t bytes, bool from_graph) {
  std::vector<CollectiveCase> cases;
  for (const Kind kind : {Kind::all_reduce, Kind::reduce_scatter, Kind::all_gather, Kind::all_to_all}) {
    for (const Parts parts : {Parts::equal, Parts::spaced, Parts::unequal, Parts::single, Parts::empty}) {
      if (kind == Kind::all_reduce && parts != Parts::equal && parts != Parts::empty) continue;
      cases.push_back({kind, parts, DType::bf16, bytes, from_graph});
      const bool sums = kind == Kind::all_reduce || kind == Kind::reduce_scatter;
      if (sums && (parts == Parts::equal || parts == Parts::unequal)) {
        cases.push_back({kind, parts, DType::fp16, bytes, from_graph});
      }
    }
  }
  return cases;
}

struct CollectiveCheck::State {
  State(const CollectiveCase& checked, Device& on, Communicator& through, int ranks, int rank)
      : kind(checked.kind),
        device(on),
        communicator(through),
        oracle(checked, ranks, rank),
        stream(on),
        memory(on, oracle.placement().elements * sizeof(Element)) {
    const auto tensor_at = [&](const Range& range) {
      return Tensor::dense(memory.data() + range.first * sizeof(Element), checked.dtype, {range.count});
    };
    all = tensor_at(hull_of(oracle.placement().parts));
    for (const Range& range : oracle.placement().parts) parts.push_back(tensor_at(range));
    for (const Range& range : oracle.placement().received) received.push_back(tensor_at(range));
    if (!checked.from_graph) return;
    once = device.capture(stream.get(), [&] { enqueue(1); });
    repeated = device.capture(stream.get(), [&] { enqueue(kTimedCalls); });
  }

  void enqueue(int calls) {
    for (int i = 0; i < calls; ++i) {
      if (kind == Kind::all_reduce) communicator.all_reduce(all, stream.get());
      if (kind == Kind::reduce_scatter) communicator.reduce_scatter(parts, stream.get());
      if (kind == Kind::all_gather) communicator.all_gather(parts, stream.get());
      if (kind == Kind::all_to_all) communicator.all_to_all(parts, received, stream.get());
    }
  }

  void call_once() { once ? once->replay(stream.get()) : enqueue(1); }
  void call_repeatedly() { repeated ? repeated->replay(stream.get()) : enqueue(kTimedCalls); }

  Kind kind;
  Device& device;
  Communicator& communicator;
  Oracle oracle;
  OwnedStream stream;
  DeviceBuffer memory;
  Tensor all;
  std::vector<Tensor> parts, received;
  std::unique_ptr<Graph> once, repeated;
};

CollectiveCheck::CollectiveCheck(const CollectiveCase& checked, Device& device, Communicator& communicator, int ranks,
                                 int rank)
    : state_(std::make_unique<State>(checked, device, communicator, ranks, rank)) {}

CollectiveCheck::~CollectiveCheck() = default;

CollectiveCheck::Verdict CollectiveCheck::run() {
  State& state = *state_;
  std::vector<Element> buffer = state.oracle.input();
  state.device.copy_to_device(state.memory.data(), buffer.data(), state.memory.bytes(), state.stream.get());
  state.call_once();
  // A copy to ordinary memory would wait inside the driver, where it can hold up the threads of other ranks.
  state.device.synchronize(state.stream.get());
  state.device.copy_to_host(buffer.data(), state.memory.data(), state.memory.bytes(), state.stream.get());

  Verdict verdict{.failure = state.oracle.verify(buffer)};
  if (state.kind == Kind::all_reduce) {
    const Range sums = hull_of(state.oracle.placement().parts);
    verdict.digest = hash_text({reinterpret_cast<const char*>(&buffer[sums.first]), sums.count * sizeof(Element)});
  }
  return verdict;
}

double CollectiveCheck::time_us() {
  State& state = *state_;
  // These bring the ranks into step.
  state.call_repeatedly();
  return state.device.time_us(state.stream.get(), [&] { state.call_repeatedly(); }) / kTimedCalls;
}

int64_t CollectiveCheck::bytes() const {
  int64_t bytes = 0;
  for (const Tensor& part : state_->parts) bytes += part.elements() * size_of(part.dtype);
  return bytes;
}

std::string failure_among(const std::vector<CollectiveCheck::Verdict>& verdicts) {
  for (const CollectiveCheck::Verdict& verdict : verdicts) {
    if (!verdict.failure.empty()) return verdict.failure;
  }
  for (size_t r = 1; r < verdicts.size(); ++r) {
    if (verdicts[r].digest != verdicts[0].digest) return fmt::format("ranks 0 and {} got sums with different bits", r);
  }
  return {};
}

}  // namespace tilewright
