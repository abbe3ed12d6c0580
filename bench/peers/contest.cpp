#include "bench/peers/contest.h"

#include <algorithm>
#include <cmath>
#include <future>

#include "bench/peers/cold_bytes.h"
#include "plan/op.h"
#include "plan/registry.h"

namespace tilewright::peers {
namespace {

// Peers may accumulate less exactly than this library must. A wrong scale, mask or layout is off by far more.
constexpr double kPeerTolerance = 2e-2;

int count_copies(const DeviceInfo& device, double touched_bytes, double copy_bytes) {
  constexpr double kMax = 512;
  // Every contender holds its own.
  const double affordable = device.memory_bytes / 32.0 / copy_bytes;
  const double wanted = std::max(std::ceil(cold_bytes(device) / std::max(touched_bytes, 1.0)), 2.0);
  return static_cast<int>(std::clamp(std::min(wanted, affordable), 1.0, kMax));
}

bool is_finite(const HostTensor& tensor) {
  if (!tensor.present()) return true;
  const auto extent = [&](int dim) { return dim < tensor.rank() ? tensor.extent(dim) : 1; };
  for (int64_t i0 = 0; i0 < extent(0); ++i0) {
    for (int64_t i1 = 0; i1 < extent(1); ++i1) {
      for (int64_t i2 = 0; i2 < extent(2); ++i2) {
        if (!std::isfinite(tensor.get(i0, i1, i2))) return false;
      }
    }
  }
  return true;
}

// Passes on the op's own terms, or else if everything was written and is within `tolerance`.
Verdict verify(const Problem& problem, const TestCase& inputs, const TestCase& outputs, double tolerance) {
  Verdict verdict = op_of(problem).verify(problem, inputs, outputs, Coverage::sampled_rows);
  const bool close = !verdict.ok() && verdict.error < tolerance;
  if (close && std::ranges::all_of(outputs.operands, is_finite)) verdict.failure.clear();
  return verdict;
}

}  // namespace

template <class Step>
void Contest::Entrant::attempt(const Step& step) {
  if (!outcome.ok()) return;
  try {
    step();
  } catch (const Dropped& dropped) {
    outcome.status = dropped.status;
    outcome.reason = dropped.reason;
  } catch (const Error& error) {
    outcome.status = status::kRefused;
    outcome.reason = error.what();
  }
}

Contest::Contest(std::list<Contender>& roster, const Problem& problem, const SharedCase& operands,
                 const DeviceInfo& device)
    : copies_(count_copies(device, op_of(problem).work(problem, device.target).bytes, operands.bytes())) {
  for (Contender& contender : roster) {
    entrants_.push_back({contender, {contender.description().name, contender.description().side}});
    contender.start_loading(problem, operands, copies_);
  }
  for (Entrant& entrant : entrants_) entrant.attempt([&] { entrant.loaded = entrant.contender.finish_loading(); });
  for (Entrant& entrant : entrants_) entrant.attempt([&] { pace(entrant, device.platform != Platform::cpu); });
  check_all(problem, operands);
}

void Contest::pace(Entrant& entrant, bool queued) {
  const auto timer = [&contender = entrant.contender](const Burst& burst) { return contender.time(burst); };
  entrant.pacer.emplace(timer, static_cast<int>(entrant.loaded.variants.size()), queued);
  entrant.outcome.detail = entrant.loaded.variants.at(entrant.pacer->burst().variant);
  entrant.outcome.copied_bytes = entrant.loaded.copied_bytes;
}

void Contest::check_all(const Problem& problem, const SharedCase& operands) {
  std::vector<std::pair<Entrant*, std::future<Verdict>>> verdicts;
  for (Entrant& entrant : entrants_) {
    if (entrant.outcome.side == Side::ceiling) continue;
    const double tolerance =
        entrant.outcome.side == Side::ours ? 0 : std::max(kPeerTolerance, entrant.loaded.tolerance);
    entrant.attempt([&] {
      operands.poison_outputs();
      entrant.contender.run_once(entrant.pacer->burst().variant);
      verdicts.emplace_back(&entrant, std::async(std::launch::async, verify, std::cref(problem),
                                                 std::cref(operands.inputs()), operands.read_outputs(), tolerance));
    });
  }
  for (auto& [entrant, pending] : verdicts) {
    const Verdict verdict = pending.get();
    entrant->outcome.error = verdict.error;
    if (verdict.ok()) continue;
    entrant->outcome.status = status::kWrong;
    entrant->outcome.reason = verdict.failure;
  }
}

void Contest::run_round() {
  for (const int64_t index : random_.permutation(std::ssize(entrants_))) {
    Entrant& entrant = entrants_[index];
    entrant.attempt([&] {
      entrant.outcome.samples_us.push_back(entrant.pacer->sample_us());
      entrant.outcome.burst = entrant.pacer->burst();
    });
  }
}

std::vector<Outcome> Contest::outcomes() const {
  std::vector<Outcome> outcomes;
  for (const Entrant& entrant : entrants_) {
    const std::string& status = entrant.outcome.status;
    if (status != status::kUnsuited && status != status::kAbsent) outcomes.push_back(entrant.outcome);
  }
  return outcomes;
}

}  // namespace tilewright::peers
