#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/scratch.h"
#include "ops/gemm/simd/form.h"

namespace tilewright::gemm::simd {

// A tile's rows of b, cut into kCount runs that are read side by side. A few long streams keep many reads in flight;
// adjacent rows, each shorter than a page, come at little over half the speed.
template <int kCount>
class Streams {
 public:
  using Rows = std::array<const std::byte*, kCount>;

  // `depth` elements of each row are read before the next row.
  Streams(const Args& args, const Tile& tile, int64_t depth)
      : first_(tile.first_column),
        last_(tile.first_column + tile.columns - 1),
        length_(ceil_div(tile.columns, kCount)),
        b_(args.b.values.as<std::byte>()),
        row_bytes_(args.b.values.strides[0] * size_of(args.a.dtype)),
        ahead_(distance_ahead(depth * size_of(args.a.dtype))) {
    seek(0);
  }

  // In rows. The last streams repeat the tile's last row to make it up.
  int64_t length() const { return length_; }

  void seek(int64_t position) {
    position_ = position;
#pragma GCC unroll 8
    for (int stream = 0; stream < kCount; ++stream) rows_[stream] = b_ + column(stream) * row_bytes_;
  }

  int64_t column(int stream) const { return std::min(first_ + stream * length_ + position_, last_); }
  const Rows& rows() const { return rows_; }

  // From a byte of each stream's row to the one that should be fetched while it is read.
  int64_t ahead() const { return ahead_; }

  // Into the second-level cache. GCC deletes calls of a function that only prefetches, unless it is inlined first.
  [[gnu::always_inline]] static void fetch(const Rows& rows, int64_t offset) {
#pragma GCC unroll 8
    for (int stream = 0; stream < kCount; ++stream) __builtin_prefetch(rows[stream] + offset, 0, 2);
  }

  // Ahead of these bytes of a stream's row.
  [[gnu::always_inline]] void fetch_ahead_of(int stream, int64_t offset, int64_t bytes) const {
#pragma GCC unroll 4
    for (int64_t done = 0; done < bytes; done += cpu::Scratch::kLineBytes) {
      __builtin_prefetch(rows_[stream] + offset + done + ahead_, 0, 2);
    }
  }

 private:
  int64_t distance_ahead(int64_t depth_bytes) const {
    // The hardware's prefetcher stops at the end of each page, and this keeps most of a page ahead of it.
    constexpr int64_t kBytes = 3072;
    return depth_bytes == row_bytes_ ? kBytes : ceil_div(kBytes, depth_bytes) * row_bytes_;
  }

  int64_t first_, last_, length_, position_ = 0;
  const std::byte* b_;
  int64_t row_bytes_, ahead_;
  Rows rows_{};
};

// The scales of the rows that the streams are at.
template <int kCount>
class StreamScales {
 public:
  [[gnu::always_inline]] StreamScales(const Args& args, const Streams<kCount>& streams) {
#pragma GCC unroll 8
    for (int stream = 0; stream < kCount; ++stream) rows_[stream] = RowScales::of_b(args, streams.column(stream));
  }

  float at(int stream, int64_t k) const { return rows_[stream].at(k); }

 private:
  std::array<RowScales, kCount> rows_;
};

}  // namespace tilewright::gemm::simd
