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

// A thread's place among the tile's panels. It keeps to one panel, so one address serves all of its copies.
template <class Spec>
struct PanelPlace {
  static constexpr int kThreads = kBlockThreads / Spec::kStageLayout.panels();  // of each panel

  static TW_DEVICE int panel() { return thread_index() / kThreads; }
  static TW_DEVICE int chunk() { return thread_index() % kThreads; }

  TW_DEVICE explicit PanelPlace(const typename Spec::Tile& tile) {
    constexpr int kPastEveryPanel = 1 << 30;
    const int column = panel() * kPanelRows;
    const char* start = tile.b_panel(Spec::kProjections == 1 ? 0 : column / Spec::kTileN, column % Spec::kTileN);
    address = reinterpret_cast<uint64>(start) + chunk() * kChunkBytes;
    bounded_chunk = start != nullptr ? chunk() : kPastEveryPanel;
  }

  uint64 address;     // of that chunk; an integer, since the panel may be null
  int bounded_chunk;  // the same chunk, or one that is never present if the panel is outside the matrix
};

// Copies one part of the panels, which has `UnitBytes` for each `Unit` elements of K. `place(chunk)` is where one of
// the first 16 chunks goes that the thread's panel has of a K tile.
template <class Spec, int Unit, int UnitBytes, bool Staged, bool Streaming>
class PanelCopy {
 public:
  // The part starts at byte `offset` of a panel, and reads as zeros from `end_k` on.
  TW_DEVICE PanelCopy(int64 offset, int end_k)
      : first_(static_cast<uint32>(offset / kChunkBytes)), end_(ceil_div(end_k, Unit) * kUnitChunks) {}

  template <class Place>
  TW_DEVICE void fetch(const PanelPlace<Spec>& own, int start_k, const Place& place) {
    const uint32 start = static_cast<uint32>(start_k) / Unit * kUnitChunks;
    const uint64 from = own.address + uint64{first_ + start} * kChunkBytes;
    const int left = min(end_ - static_cast<int>(start), kChunks);
    TW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const int ahead = pass * kPanelThreads;
      const auto* chunk = reinterpret_cast<const char*>(from + ahead * kChunkBytes);
      const bool present = own.bounded_chunk < left - ahead;
      if constexpr (Staged) {
        staged_[pass] = Loader::load<kChunkBytes, Streaming>(chunk, 0, present);
      } else if (has_chunks()) {
        Loader::issue(destination(pass, place), chunk, present);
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
  static constexpr int kPanelThreads = PanelPlace<Spec>::kThreads;
  static constexpr int kUnitChunks = UnitBytes / kChunkBytes;
  static constexpr int kChunks = ceil_div(Spec::kTileK, Unit) * kUnitChunks;
  static constexpr int kPasses = ceil_div(kChunks, kPanelThreads);

  static TW_DEVICE int own_chunk() { return PanelPlace<Spec>::chunk(); }
  static TW_DEVICE bool has_chunks() { return kChunks >= kPanelThreads || own_chunk() < kChunks; }
  template <class Place>
  static TW_DEVICE char* destination(int pass, const Place& place) {
    constexpr int kStepChunks = kStepBytes / kChunkBytes;
    const int ahead = pass * kPanelThreads;
    return place(own_chunk() + ahead % kStepChunks) + ahead / kStepChunks * kStepBytes;
  }

  uint32 first_;  // in chunks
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
      : own_(tile),
        elements_(0, tile.end_k),
        scales_(layout_of(args).scale(0, 0), tile.end_k),
        zeros_(layout_of(args).zero(0, 0), tile.end_k),
        next_k_(tile.first_k),
        end_k_(tile.end_k) {
    a_.aim([&](int row) { return tile.a_row(row); });
  }

  TW_DEVICE void fetch(const Stage& stage) {
    a_.fetch(stage.a(), next_k_, end_k_);
    for_each_part(*this, stage, [&](auto& part, const auto& place) { part.fetch(own_, next_k_, place); });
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

  static TW_DEVICE PackedLayout layout_of(const Args& args) {
    constexpr Format kFormat = Spec::kWeights;
    return {kFormat, args.k};
  }

  template <class Self, class Visit>
  static TW_DEVICE void for_each_part(Self& self, const Stage& stage, const Visit& visit) {
    const int panel = PanelPlace<Spec>::panel();
    visit(self.elements_, [&](int chunk) { return stage.elements(panel, chunk); });
    visit(self.scales_, [&](int chunk) { return stage.scales(panel, chunk * kChunkBytes); });
    visit(self.zeros_, [&](int chunk) { return stage.zeros(panel, chunk * kChunkBytes); });
  }

  ActivationCopy a_;
  PanelPlace<Spec> own_;
  ElementCopy elements_;
  GroupCopy<Spec::kStageLayout.group_scale_bytes()> scales_;
  GroupCopy<Spec::kStageLayout.group_zero_bytes()> zeros_;
  int next_k_, end_k_;
};

}  // namespace tw::gemm
