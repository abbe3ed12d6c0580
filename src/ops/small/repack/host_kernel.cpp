#include "ops/small/repack/host_kernel.h"

#include <cstring>

#include "backends/cpu/parallel.h"
#include "templates/small/repack_row.h"

namespace tilewright::cpu {
namespace {

using tw::repack::Args;
using tw::repack::StepElements;

struct HostMemory {
  template <int Bytes>
  static uint32_t load(const void* from) {
    uint32_t bits = 0;
    std::memcpy(&bits, from, Bytes);
    return bits;
  }
  template <int Bytes>
  static void store(void* to, uint32_t bits) {
    std::memcpy(to, &bits, Bytes);
  }
  static StepElements load_step(const char* from, int bytes) {
    StepElements elements{};
    // A copy of a constant size is one load.
    if (bytes == sizeof elements) {
      std::memcpy(&elements, from, sizeof elements);
    } else {
      std::memcpy(&elements, from, bytes);
    }
    return elements;
  }
};

// A band is the rows of a few panels. It is walked step by step, so that a matrix that lies along N is read in whole
// cache lines.
constexpr int kBandRows = 8 * tw::kPanelRows;

// The copy of `args` is one that no store can change.
template <tw::CheckpointLayout kLayout>
void repack_band(Args args, int64_t expert, int first) {
  using Row = tw::repack::RowPacker<kLayout, HostMemory>;
  const int end = std::min(first + kBandRows, args.panels() * tw::kPanelRows);
  const int rows_at_once = kLayout == tw::CheckpointLayout::rows ? tw::kPanelRows : kBandRows;
  for (int begin = first; begin < end; begin += rows_at_once) {
    const auto for_each_row = [&](const auto& write) {
      for (int row = begin; row < std::min(begin + rows_at_once, end); ++row) write(Row(args, expert, row));
    };
    for (int step = 0; step < args.packed.steps(); ++step) for_each_row([&](const Row& row) { row.write_step(step); });
    for (int group = 0; group < args.packed.groups(); ++group) {
      for_each_row([&](const Row& row) { row.write_group(group); });
    }
    for_each_row([](const Row& row) { row.write_end(); });
  }
}

auto band_function(tw::CheckpointLayout layout) {
  using enum tw::CheckpointLayout;
  switch (layout) {
    case rows: return repack_band<rows>;
    case awq: return repack_band<awq>;
    case gptq: return repack_band<gptq>;
    case gptq_v2: break;
  }
  return repack_band<gptq_v2>;
}

}  // namespace

void repack(const Args& args, tw::CheckpointLayout layout, int threads) {
  const auto function = band_function(layout);
  const int64_t bands = ceil_div(args.n, kBandRows);
  for_rows(threads, args.experts * bands, int64_t{kBandRows} * args.packed.k,
           [&](int64_t band) { function(args, band / bands, static_cast<int>(band % bands) * kBandRows); });
}

}  // namespace tilewright::cpu
