#include "backends/emu/bank_counter.h"

#include <algorithm>
#include <bit>

#include "support/arithmetic.h"

namespace tilewright::emu {
namespace {

constexpr int kBanks = 32;
constexpr int kBankBytes = 4;

// CDNA serves a 16-byte read in phases of lanes 0-3 with 20-23, 4-7 with 16-19, 8-11 with 28-31 and 12-15 with 24-27,
// and likewise in the upper half of the wave. This brings the lanes of each phase together.
BankCounter::Offsets in_cdna_read_order(const BankCounter::Offsets& offsets) {
  constexpr std::array kQuads{0, 5, 1, 4, 2, 7, 3, 6};
  BankCounter::Offsets ordered;
  for (int i = 0; i < kMaxWaveSize; ++i) ordered[i] = offsets[i / 32 * 32 + kQuads[i / 4 % 8] * 4 + i % 4];
  return ordered;
}

}  // namespace

void BankCounter::begin_launch(const Target& target) {
  wave_size_ = target.wave_size;
  is_amd_ = target.vendor == Vendor::amd;
  cycles_ = {};
  visits_.clear();
  recent_.fill(nullptr);
}

BankCounter::Visits& BankCounter::visits_to(const Key& key) {
  const auto found = std::ranges::find(visits_, key, &Visits::key);
  if (found != visits_.end()) return *found;
  if (visits_.size() == visits_.capacity()) recent_.fill(nullptr);
  return visits_.emplace_back(Visits{key});
}

void BankCounter::count_without_conflicts(int64_t bytes) {
  const int64_t cycles = ceil_div(bytes, kBanks * kBankBytes);
  cycles_.actual += cycles;
  cycles_.ideal += cycles;
}

void BankCounter::flush(int wave) {
  for (Visits& visits : visits_) {
    if (visits.instructions.empty() || (wave != kAllWaves && visits.key.wave != wave)) continue;
    for (const Offsets& offsets : visits.instructions) count(offsets, visits.key.bytes, visits.key.reads);
    visits.instructions.clear();
    visits.counts.fill(0);
  }
}

// A phase holds as many lanes as would fill the banks once.
void BankCounter::count(const Offsets& offsets, int bytes, bool reads) {
  const int width = std::max(bytes, kBankBytes);
  const int lanes = kBanks * kBankBytes / width;
  const bool reordered = is_amd_ && wave_size_ == 64 && reads && bytes == 16;
  const Offsets ordered = reordered ? in_cdna_read_order(offsets) : offsets;
  for (int first = 0; first < wave_size_; first += lanes) count_phase(&ordered[first], lanes, width);
}

// Aligned accesses of one width share all of their banks or none, so they are counted in units of that width. A phase
// takes a cycle for each distinct unit in its busiest bank.
void BankCounter::count_phase(const uint32_t* offsets, int lanes, int width) {
  const int shift = std::countr_zero(static_cast<unsigned>(width));
  std::array<std::array<uint32_t, kBanks>, kBanks> units;
  std::array<uint8_t, kBanks> depths{};
  int deepest = 0;
  for (int lane = 0; lane < lanes; ++lane) {
    if (offsets[lane] == kInactive) continue;
    const uint32_t unit = offsets[lane] >> shift;
    const uint32_t bank = unit & (lanes - 1);
    int seen = 0;
    while (seen < depths[bank] && units[bank][seen] != unit) ++seen;
    if (seen < depths[bank]) continue;
    units[bank][depths[bank]++] = unit;
    deepest = std::max<int>(deepest, depths[bank]);
  }
  cycles_.actual += deepest;
  cycles_.ideal += deepest != 0 ? 1 : 0;
}

}  // namespace tilewright::emu
