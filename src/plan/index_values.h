#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "plan/call.h"
#include "plan/signature.h"

namespace tilewright {

// The host's view of one call's integer operands. It allocates only to copy them or to throw.
struct IndexReader {
  // One operand, of one or two dimensions. Its methods refuse an entry that is out of range, by name.
  class Values {
   public:
    Values(const IndexReader& reader, int operand);
    Values(const Values&) = delete;
    Values& operator=(const Values&) = delete;

    int64_t at(int64_t index, int64_t min, int64_t max) const { return at(0, index, min, max); }
    int64_t at(int64_t row, int64_t column, int64_t min, int64_t max) const {
      const int64_t offset = row * view_.strides[0] + column;
      const int64_t value = view_.dtype == DType::int64 ? view_.as<int64_t>()[offset] : view_.as<int32_t>()[offset];
      if (value < min || value > max) refuse(row, column, value, min, max);
      return value;
    }
    void require_all(int64_t min, int64_t max) const;

   private:
    int64_t rows() const { return view_.rank == 1 ? 1 : view_.shape[0]; }
    int64_t columns() const { return view_.shape[view_.rank - 1]; }
    [[noreturn]] void refuse(int64_t row, int64_t column, int64_t value, int64_t min, int64_t max) const;

    const Problem& problem_;
    std::string_view name_;
    Tensor view_;
    std::vector<std::byte> copy_;
  };

  Values read(int operand) const { return {*this, operand}; }
  bool has(int operand) const { return call.operands[operand] != nullptr; }

  Device* copies_from;  // which synchronises the stream; null if the operands are in host memory
  const Problem& problem;
  const Signature& signature;
  const Call& call;
  const Sizes& sizes;
};

}  // namespace tilewright
