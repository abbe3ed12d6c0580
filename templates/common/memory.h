#pragma once

#include "templates/common/numeric.h"
#include "templates/common/types.h"

// Runs of adjacent elements in global memory, moved with the widest accesses that their alignment allows.
namespace tw {

template <int Bytes, bool Streaming>
TW_DEVICE Words<Bytes> load_global(const char* from) {
  if constexpr (Streaming) {
    return load_streaming<Bytes>(from);
  } else {
    return load_aligned<Bytes>(from);
  }
}

// Reads the first `present` bytes and gives zeros for the rest. `from` and `present` are multiples of `Align`.
template <int Bytes, int Align>
TW_DEVICE Words<Bytes> load_bytes(const char* from, int present) {
  constexpr int kAccess = min(Bytes, Align);
  from = as_global(from);
  Words<Bytes> result{};
  TW_UNROLL
  for (int offset = 0; offset < Bytes; offset += kAccess) {
    if (offset >= present) continue;
    const Words<kAccess> access = load_aligned<kAccess>(from + offset);
    TW_UNROLL
    for (int i = 0; i < Words<kAccess>::kCount; ++i) result.word[offset / 4 + i] |= access.word[i] << (offset % 4 * 8);
  }
  return result;
}

// The counterpart of load_bytes.
template <int Align, int Bytes>
TW_DEVICE void store_bytes(void* to, const Words<Bytes>& words, int present) {
  constexpr int kAccess = min(Bytes, Align);
  TW_UNROLL
  for (int offset = 0; offset < Bytes; offset += kAccess) {
    Words<kAccess> access;
    TW_UNROLL
    for (int i = 0; i < Words<kAccess>::kCount; ++i) access.word[i] = words.word[offset / 4 + i] >> (offset % 4 * 8);
    if (offset < present) store_aligned<kAccess>(static_cast<char*>(to) + offset, access);
  }
}

// Element `index` of the T that `words` holds.
template <class T, int Bytes>
TW_DEVICE T element_of(const Words<Bytes>& words, int index) {
  const int offset = index * kSizeOf<T>;
  const uint32 bits = words.word[offset / 4] >> (offset % 4 * 8);
  if constexpr (kSame<T, fp32>) {
    return float_from_bits(bits);
  } else {
    return {static_cast<decltype(T::bits)>(bits)};
  }
}

// The element must be zero so far.
template <class T, int Bytes>
TW_DEVICE void set_element(Words<Bytes>& words, int index, T value) {
  const int offset = index * kSizeOf<T>;
  if constexpr (kSame<T, fp32>) {
    words.word[index] = bits_of(value);
  } else {
    words.word[offset / 4] |= static_cast<uint32>(value.bits) << (offset % 4 * 8);
  }
}

// Rounds `Count` values to T.
template <class T, int Count>
TW_DEVICE Words<Count * kSizeOf<T>> pack(const float* values) {
  Words<Count * kSizeOf<T>> words{};
  TW_UNROLL
  for (int i = 0; i < Count; ++i) set_element(words, i, from_float<T>(values[i]));
  return words;
}

// The elements of `source` as To, which fill 16 bytes.
template <class From, class To, int Bytes>
TW_DEVICE Words<16> convert_chunk(const Words<Bytes>& source) {
  if constexpr (kSame<From, To>) {
    return source;
  } else if constexpr (kIsFp8<From> && kSame<To, fp16>) {
    Words<16> pairs;
    TW_UNROLL
    for (int i = 0; i < 4; ++i) {
      const uint32 pair = source.word[i / 2] >> (i % 2 * 16);
      pairs.word[i] = fp8_pair_to_fp16<From>((pair & 0xffU) << 8 | (pair & 0xff00U) << 16);
    }
    return pairs;
  } else {
    constexpr int kCount = Bytes / kSizeOf<From>;
    float values[kCount];
    TW_UNROLL
    for (int i = 0; i < kCount; ++i) values[i] = to_float(element_of<From>(source, i));
    return pack<To, kCount>(values);
  }
}

// Elements `first` to `first + Count` of a row of `length`, with zeros past its end. A null row is all zeros.
template <class T, int Align, int Count>
TW_DEVICE void load_from_row(float (&values)[Count], const char* row, int first, int length) {
  constexpr int kBytes = Count * kSizeOf<T>;
  Words<kBytes> words{};
  if (row != nullptr && first < length) {
    words = load_bytes<kBytes, Align>(row + int64{first} * kSizeOf<T>, min(length - first, Count) * kSizeOf<T>);
  }
  TW_UNROLL
  for (int i = 0; i < Count; ++i) values[i] = to_float(element_of<T>(words, i));
}

// Writes the T in `words` from element `first` of a row of `length`, which may have no more alignment than a T.
template <class T, int Bytes>
TW_DEVICE void store_packed_in_row(char* row, int first, int length, const Words<Bytes>& words) {
  constexpr int kCount = Bytes / kSizeOf<T>;
  char* to = row + int64{first} * kSizeOf<T>;
  if (first + kCount <= length && reinterpret_cast<uint64>(to) % Bytes == 0) {
    store_aligned<Bytes>(to, words);
    return;
  }
  TW_UNROLL
  for (int offset = 0; offset < Bytes; offset += kSizeOf<T>) {
    const Words<kSizeOf<T>> element{{words.word[offset / 4] >> (offset % 4 * 8)}};
    if (first + offset / kSizeOf<T> < length) store_aligned<kSizeOf<T>>(to + offset, element);
  }
}

// The counterpart of load_from_row.
template <class T, int Count>
TW_DEVICE void store_in_row(char* row, int first, int length, const float* values) {
  store_packed_in_row<T>(row, first, length, pack<T, Count>(values));
}

}  // namespace tw
