#pragma once

#include "templates/formats/block_fp8.h"
#include "templates/small/block_reduce.h"
#include "templates/small/quantize_args.h"
#include "templates/small/run.h"

namespace tw::quantize {

// Quantises by token, by tensor, by a given scale, or in blocks of any size. A span that fits its team's registers is
// read once. The rest of a longer one is read again, from the cache.
template <class T, class Code, int Align>
class SpanQuantizer {
 public:
  // The work of one of `args.blocks`. A row for which `in_use(row)` is false is neither read nor written.
  template <class InUse>
  static TW_DEVICE void run(const SpanArgs& args, int block, const InUse& in_use) {
    const Args& matrix = args.matrix;
    if (args.measures) {
      const float largest = largest_of_items(args, block, args.blocks, in_use);
      if (thread_index() == 0) args.maxima[block] = largest;
      return;
    }
    float scale = 0;
    if (matrix.scaling == Scaling::given) scale = *matrix.given_scale;
    if (matrix.scaling == Scaling::tensor) {
      const float largest = args.maxima != nullptr ? largest_of_maxima(args) : largest_of_items(args, 0, 1, in_use);
      scale = block_scale<Code>(largest, matrix.rule);
      if (block == 0 && thread_index() == 0) *matrix.scales.at<float>(0) = scale;
    }
    for (int64 item = block; item < args.items; item += args.blocks) {
      const Span span(args, item, in_use);
      Segment segment = span.load(0);
      if (!has_one_scale(matrix.scaling)) {
        scale = block_scale<Code>(team_max(span.largest(segment), args.team), matrix.rule);
        if (span.count > 0 && span.member == 0) *matrix.scales.at<float>(span.row, span.index) = scale;
      }
      const Fp8Quantizer<Code> quantizer(scale);
      for (int first = 0; first < span.count; first += span.segment_length()) {
        if (first > 0) segment = span.load(first);
        span.store(first, segment, quantizer);
      }
    }
  }

 private:
  static_assert((kIsHalf<T> || kSame<T, float>) && kIsFp8<Code> && kIsAlignment<Align, T>);
  static constexpr int kRunBytes = kRunLength * kSizeOf<T>;

  // A thread's part of what its team holds at once.
  struct Segment {
    Words<kRunBytes> runs[kSpanRuns];

    TW_DEVICE float value(int run, int i) const { return to_float(element_of<T>(runs[run], i)); }
  };

  struct Span {
    template <class InUse>
    TW_DEVICE Span(const SpanArgs& args, int64 item, const InUse& in_use)
        : team(args.team), member(thread_index() & (args.team - 1)) {
      const int64 number = item * (kBlockThreads / team) + thread_index() / team;
      row = args.spans_per_row == 1 ? number : number / args.spans_per_row;
      index = static_cast<int>(number - row * args.spans_per_row);
      const int column = index * args.length;
      count = row < args.matrix.m && in_use(static_cast<int>(row)) ? min(args.length, args.matrix.k - column) : 0;
      x = args.matrix.x.at<T>(row) + column;
      codes = args.matrix.codes.at<Code>(row) + column;
    }

    TW_DEVICE int segment_length() const { return kSpanRuns * team * kRunLength; }
    TW_DEVICE int place_of(int first, int run) const { return first + (run * team + member) * kRunLength; }

    TW_DEVICE Segment load(int first) const {
      Segment segment;
      TW_UNROLL
      for (int run = 0; run < kSpanRuns; ++run) {
        const int place = place_of(first, run);
        segment.runs[run] = load_bytes<kRunBytes, Align>(reinterpret_cast<const char*>(x + place),
                                                         min(max(count - place, 0), kRunLength) * kSizeOf<T>);
      }
      return segment;
    }

    // Of this thread's values. `segment` is the first.
    TW_DEVICE float largest(Segment segment) const {
      float result = 0;
      for (int first = 0; first < count; first += segment_length()) {
        if (first > 0) segment = load(first);
        TW_UNROLL
        for (int i = 0; i < kSpanRuns * kRunLength; ++i)
          result = float_max(result, finite_magnitude(segment.value(i / kRunLength, i % kRunLength)));
      }
      return result;
    }

    TW_DEVICE void store(int first, const Segment& segment, const Fp8Quantizer<Code>& quantizer) const {
      TW_UNROLL
      for (int run = 0; run < kSpanRuns; ++run) {
        const int place = place_of(first, run);
        if (place >= count) continue;
        Run<float> values;
        TW_UNROLL
        for (int i = 0; i < kRunLength; ++i) values[i] = segment.value(run, i);
        store_bytes<Align / kSizeOf<T>>(codes + place, quantizer.codes(values.value), count - place);
      }
    }

    int team, member;
    int64 row;
    int index;  // within the row
    int count;  // of values; none if the team has nothing to do
    const T* x;
    Code* codes;
  };

  static TW_DEVICE float team_max(float value, int team) {
    if (team == kBlockThreads) return block_max(value);
    for (int mask = 1; mask < team; mask *= 2) value = float_max(value, shuffle_xor(value, mask));
    return value;
  }

  template <class InUse>
  static TW_DEVICE float largest_of_items(const SpanArgs& args, int first, int step, const InUse& in_use) {
    float largest = 0;
    for (int64 item = first; item < args.items; item += step) {
      const Span span(args, item, in_use);
      largest = float_max(largest, span.largest(span.load(0)));
    }
    return block_max(largest);
  }

  static TW_DEVICE float largest_of_maxima(const SpanArgs& args) {
    float largest = 0;
    for (int i = thread_index(); i < args.blocks; i += kBlockThreads) largest = float_max(largest, args.maxima[i]);
    return block_max(largest);
  }
};

template <class Given>
struct SpanKernel {
  using Args = SpanArgs;

  static TW_DEVICE void run(const Args& args) {
    using Quantizer = SpanQuantizer<typename Given::T, typename Given::Code, Given::kAlign>;
    Quantizer::run(args, block_index(), [](int) { return true; });
  }
};

}  // namespace tw::quantize
