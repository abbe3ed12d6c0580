#pragma once

#include "templates/gemm/matrix_packed/spec.h"
#include "templates/pipeline/multistage.h"
#include "templates/pipeline/stage_ring.h"

// How activations and 4-bit weights reach shared memory, on the matrix tier.
namespace tw::gemm {

// One K tile's operands in shared memory. The panels of up follow those of b.
template <class Spec>
struct PackedStage {
  static constexpr int kBytes = Spec::kStageLayout.bytes();

  TW_DEVICE SharedTile<typename Spec::In, Spec::kTileK> a() const { return {shared_memory() + offset}; }
  TW_DEVICE char* elements(int panel, int chunk) const {
    constexpr int kStart = Spec::kStageLayout.elements(), kPitch = Spec::kStageLayout.element_pitch();
    return a().data + (kStart + panel * kPitch + swizzled_step_chunk(panel, chunk) * kChunkBytes);
  }
  TW_DEVICE char* scales(int panel, int byte) const {
    constexpr int kStart = Spec::kStageLayout.scales(), kPitch = Spec::kStageLayout.scale_pitch();
    return a().data + (kStart + panel * kPitch + byte);
  }
  TW_DEVICE char* zeros(int panel, int byte) const {
    constexpr int kStart = Spec::kStageLayout.zeros(), kPitch = Spec::kStageLayout.zero_pitch();
    return a().data + (kStart + panel * kPitch + byte);
  }

  int offset = 0;
};

// Copies one part of the panels, which has `UnitBytes` for each `Unit` elements of K. A thread keeps to one panel, so
// all of its chunks are at constant offsets. `place(chunk)` is where one of that panel's first 16 goes.
template <class Spec, int Unit, int UnitBytes, bool Staged, bool Streaming>
class PanelCopy {
 public:
  static TW_DEVICE int own_panel() { return thread_index() / kPanelThreads; }

  // The part starts at `offset` in this thread's panel, which may be null. It reads as zeros from `end_k` on.
  TW_DEVICE void aim(const char* panel, int64 offset, int end_k) {
    first_ = reinterpret_cast<uint64>(panel) + offset + own_chunk() * kChunkBytes;
    end_ = panel != nullptr && own_chunk() < kChunks ? ceil_div(end_k, Unit) * kUnitChunks - own_chunk() : 0;
  }

  template <class Place>
  TW_DEVICE void fetch(int start_k, const Place& place) {
    const uint32 start = static_cast<uint32>(start_k) / Unit * kUnitChunks;
    const auto* from = reinterpret_cast<const char*>(first_ + uint64{start} * kChunkBytes);
    const int left = end_ - static_cast<int>(start);
    TW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const int ahead = pass * kPanelThreads;
      if constexpr (Staged) {
        staged_[pass] = Loader::load<kChunkBytes, Streaming>(from, ahead * kChunkBytes, ahead < left);
      } else if (has_chunks()) {
        const auto* chunk = reinterpret_cast<const char*>(reinterpret_cast<uint64>(from) + ahead * kChunkBytes);
        Loader::issue(destination(pass, place), chunk, ahead < left);
      }
    }
  }

  template <class Place>
  TW_DEVICE void deposit(const Place& place) const {
    TW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      if (Staged && has_chunks()) store_aligned<kChunkBytes>(destination(pass, place), staged_[pass]);
    }
  }

 private:
  static constexpr int kPanelThreads = kBlockThreads / Spec::kStageLayout.panels();
  static constexpr int kUnitChunks = UnitBytes / kChunkBytes;
  static constexpr int kChunks = ceil_div(Spec::kTileK, Unit) * kUnitChunks;
  static constexpr int kPasses = ceil_div(kChunks, kPanelThreads);

  static TW_DEVICE int own_chunk() { return thread_index() % kPanelThreads; }
  static TW_DEVICE bool has_chunks() { return kChunks >= kPanelThreads || own_chunk() < kChunks; }
  template <class Place>
  static TW_DEVICE char* destination(int pass, const Place& place) {
    constexpr int kStepChunks = kStepBytes / kChunkBytes;
    const int ahead = pass * kPanelThreads;
    return place(own_chunk() + ahead % kStepChunks) + ahead / kStepChunks * kStepBytes;
  }

  uint64 first_;  // an address
  int end_;       // in chunks from there
  Words<kChunkBytes> staged_[max(kPasses, 1)];
};

// The copies of a StageRing, through a tile's range of K.
template <class Spec>
class PackedCopies {
  using In = typename Spec::In;
  using ActivationCopy = TileCopy<In, In, Spec::kTileM, Spec::kTileK, Spec::kAlign, Spec::kStages, false>;

 public:
  using Stage = PackedStage<Spec>;
  static constexpr int kStages = Spec::kStages;
  static constexpr bool kStaged = ActivationCopy::kStaged;

  TW_DEVICE PackedCopies(const Args& args, const typename Spec::Tile& tile)
      : next_k_(tile.first_k), end_k_(tile.end_k) {
    a_.aim([&](int row) { return tile.a_row(row); });
    const int column = own_panel() * kPanelRows;
    const char* panel = tile.b_panel(Spec::kProjections == 1 ? 0 : column / Spec::kTileN, column % Spec::kTileN);
    constexpr Format kFormat = Spec::kWeights;
    const PackedLayout layout{kFormat, args.k};
    elements_.aim(panel, 0, end_k_);
    scales_.aim(panel, layout.scale(0, 0), end_k_);
    zeros_.aim(panel, layout.zero(0, 0), end_k_);
  }

  TW_DEVICE void fetch(const Stage& stage) {
    a_.fetch(stage.a(), next_k_, end_k_);
    for_each_part(*this, stage, [&](auto& part, const auto& place) { part.fetch(next_k_, place); });
    next_k_ += Spec::kTileK;
  }

  TW_DEVICE void deposit(const Stage& stage) const {
    a_.template deposit<WeightMma>(stage.a());
    for_each_part(*this, stage, [&](const auto& part, const auto& place) { part.deposit(place); });
  }

 private:
  using ElementCopy = PanelCopy<Spec, kPackedStep, kStepBytes, kStaged, Spec::kStreamsWeights>;
  // A cache line of these serves several K tiles.
  template <int GroupBytes>
  using GroupCopy = PanelCopy<Spec, Spec::kWeights.group, GroupBytes, kStaged, false>;

  static TW_DEVICE int own_panel() { return ElementCopy::own_panel(); }

  template <class Self, class Visit>
  static TW_DEVICE void for_each_part(Self& self, const Stage& stage, const Visit& visit) {
    visit(self.elements_, [&](int chunk) { return stage.elements(own_panel(), chunk); });
    visit(self.scales_, [&](int chunk) { return stage.scales(own_panel(), chunk * kChunkBytes); });
    visit(self.zeros_, [&](int chunk) { return stage.zeros(own_panel(), chunk * kChunkBytes); });
  }

  ActivationCopy a_;
  ElementCopy elements_;
  GroupCopy<Spec::kStageLayout.group_scale_bytes()> scales_;
  GroupCopy<Spec::kStageLayout.group_zero_bytes()> zeros_;
  int next_k_, end_k_;
};

}  // namespace tw::gemm
