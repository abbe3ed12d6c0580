#pragma once

#include "templates/formats/checkpoint_layouts.h"
#include "templates/small/repack_args.h"

namespace tw::repack {

// The elements of one step of a row, eight to a word, lowest first.
using StepElements = Words<kPackedStep / 2>;

// Exchanges the odd fields of `low` with the even fields of `high`, where `even` selects those of `Bits` bits.
template <int Bits>
constexpr void exchange_fields(uint32& low, uint32& high, uint32 even) {
  const uint32 difference = (low >> Bits ^ high) & even;
  low ^= difference << Bits;
  high ^= difference;
}

// Nibble 2 * t + i of word j goes to nibble j + 4 * i of word t, as PackedLayout has it.
constexpr StepElements in_packed_order(const StepElements& elements) {
  uint32 a = elements.word[0], b = elements.word[1], c = elements.word[2], d = elements.word[3];
  exchange_fields<4>(a, b, 0x0f0f0f0fU);
  exchange_fields<4>(c, d, 0x0f0f0f0fU);
  // Word t is now byte t of a, c, b and d, which is a transposition.
  exchange_fields<8>(a, c, 0x00ff00ffU);
  exchange_fields<8>(b, d, 0x00ff00ffU);
  exchange_fields<16>(a, b, 0x0000ffffU);
  exchange_fields<16>(c, d, 0x0000ffffU);
  return {{a, c, b, d}};
}

// Writes the parts of a panel that belong to one row, which may lie past N. For host and device. `Memory` has
//
//   uint32 load<Bytes>(const void*)
//   void store<Bytes>(void*, uint32)
//   StepElements load_step(const char*, int bytes)   with zeros after that many bytes
template <CheckpointLayout kLayout, class Memory>
class RowPacker {
 public:
  constexpr RowPacker(const Args& args, int64 expert, int row)
      : args_(args),
        expert_(expert),
        row_(row),
        place_(row % kPanelRows),
        panel_(args.out.at<char>(expert, row / kPanelRows)) {}

  constexpr void write_step(int step) const {
    const int first = step * kPackedStep;
    const int count = exists() ? min(args_.packed.k - first, kPackedStep) : 0;
    StepElements elements = count > 0 ? read_step(first, count) : StepElements{};
    for (int j = 0; j < kStepWords && count < kPackedStep; ++j) {
      const int kept = max(count - j * kNibblesInWord, 0);
      if (kept < kNibblesInWord) elements.word[j] &= (1U << 4 * kept) - 1;
    }
    const StepElements words = in_packed_order(elements);
    for (int t = 0; t < kStepWords; ++t) {
      Memory::template store<4>(panel_ + PackedLayout::word(step, t, place_), words.word[t]);
    }
  }

  constexpr void write_group(int group) const {
    const int first = group * args_.packed.format.group;
    const bool is_given = exists() && first < args_.packed.k;
    const int given = first / args_.scale_span;
    if (args_.packed.scale_bytes() == 2) {
      write_scale<uint16>(group, is_given, given);
    } else {
      write_scale<uint8>(group, is_given, given);
    }
    if (args_.packed.format.zeros) {
      Memory::template store<1>(panel_ + args_.packed.zero(group, place_), is_given ? read_zero_point(given) : 0);
    }
  }

  // The row's scale, and its share of the zeros that end the panel.
  constexpr void write_end() const {
    const PackedLayout& packed = args_.packed;
    int64 offset = packed.row_scale(place_);
    if (packed.format.row_scales) {
      const uint32 bits = exists() ? Memory::template load<4>(args_.row_scales.at<fp32>(expert_, row_)) : 0;
      Memory::template store<4>(panel_ + offset, bits);
      offset = packed.row_scale(kPanelRows + place_);
    }
    if (offset < packed.panel_bytes()) Memory::template store<4>(panel_ + offset, 0);
  }

 private:
  static constexpr bool kByRows = kLayout == CheckpointLayout::rows;

  constexpr bool exists() const { return row_ < args_.n; }

  constexpr uint32 word_at(const View& matrix, NibblePlace place) const {
    return Memory::template load<4>(matrix.at<uint32>(expert_, place.row, place.column));
  }

  // Elements from `count` on may be anything.
  constexpr StepElements read_step(int first, int count) const {
    if constexpr (kByRows) {
      return Memory::load_step(args_.values.at<char>(expert_, row_) + first / 2, ceil_div(count, 2));
    } else {
      // A word of GPTQ's is eight elements of this row, and one of AWQ's has only one.
      constexpr int kInWord = kLayout == CheckpointLayout::awq ? 1 : kNibblesInWord;
      StepElements elements{};
      for (int j = 0; j < kStepWords; ++j) {
        for (int i = 0; i < kNibblesInWord; i += kInWord) {
          const NibblePlace place = element_place(kLayout, row_, first + min(j * kNibblesInWord + i, count - 1));
          const uint32 word = word_at(args_.values, place);
          elements.word[j] |= kInWord == 1 ? place.read(word) << 4 * i : word;
        }
      }
      return elements;
    }
  }

  constexpr uint32 read_zero_point(int group) const {
    if constexpr (kByRows) {
      return Memory::template load<1>(args_.zero_points.at<uint8>(expert_, row_, group)) & 0xfU;
    } else {
      const NibblePlace place = zero_place(kLayout, row_, group);
      return zero_point_of(kLayout, place, word_at(args_.zero_points, place));
    }
  }

  template <class Bits>
  constexpr void write_scale(int group, bool is_given, int given) const {
    uint32 bits = 0;
    if (is_given) {
      bits = Memory::template load<kSizeOf<Bits>>(kByRows ? args_.scales.at<Bits>(expert_, row_, given)
                                                          : args_.scales.at<Bits>(expert_, given, row_));
    }
    Memory::template store<kSizeOf<Bits>>(panel_ + args_.packed.scale(group, place_), bits);
  }

  const Args& args_;
  int64 expert_;
  int row_, place_;
  char* panel_;
};

}  // namespace tw::repack
