#pragma once

#include "templates/attention/args.h"
#include "templates/common/pipeline.h"

namespace tw {

template <class Spec>
constexpr MatrixAttentionLayout layout_of() {
  return {Spec::kHeadDim, Spec::kVDim,      Spec::kVInK,      Spec::kTileRows, Spec::kTileKeys,
          Spec::kStages,  Spec::kWavesRows, Spec::kWavesKeys, Spec::kWavesV};
}

// The key and value tiles in shared memory, for run_pipeline. An FP8 cache is widened on its way there.
template <class Spec, class Tile>
class KvStages {
  template <int Columns>
  using Copy = TileCopy<typename Spec::Kv, typename Spec::In, Spec::kTileKeys, round_up(Columns, kFragment),
                        Spec::kAlign, Spec::kStages>;

 public:
  using KeyTile = typename Copy<Spec::kHeadDim>::Tile;
  using ValueTile = typename Copy<Spec::kVInK ? Spec::kHeadDim : Spec::kVDim>::Tile;

  TW_DEVICE KvStages(const AttentionArgs& args, const Tile& tile) : args_(args), tile_(tile) {}

  static TW_DEVICE char* keys(int stage) { return shared_memory() + kFirstStage + stage * kStageBytes; }
  static TW_DEVICE char* values(int stage) { return keys(stage) + (Spec::kVInK ? 0 : Copy<Spec::kHeadDim>::kBytes); }

  TW_DEVICE void fetch(int step, int stage) {
    const int first = tile_.first_key(step);
    k_.aim([&](int key) { return tile_.cache_row(args_.k, first + key); });
    if constexpr (!Spec::kVInK) v_.aim([&](int key) { return tile_.cache_row(args_.v, first + key); });
    k_.fetch(keys(stage), 0, Spec::kHeadDim);
    if constexpr (!Spec::kVInK) v_.fetch(values(stage), 0, Spec::kVDim);
  }

  TW_DEVICE void deposit(int stage) const {
    k_.deposit(keys(stage));
    if constexpr (!Spec::kVInK) v_.deposit(values(stage));
  }

 private:
  static constexpr int kFirstStage = layout_of<Spec>().q_bytes();
  static constexpr int kStageBytes = layout_of<Spec>().stage_bytes();

  const AttentionArgs& args_;
  const Tile& tile_;
  Copy<Spec::kHeadDim> k_;
  Copy<Spec::kVDim> v_;
};

}  // namespace tw
