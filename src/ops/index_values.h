#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "ops/call.h"
#include "ops/signature.h"

namespace tilewright {

// Validation mode's view of one call: it copies integer operands to the host, which synchronises the stream.
struct IndexReader {
  // A host copy of one operand. Its methods refuse an entry that is out of range, by name.
  class Values {
   public:
    Values(const IndexReader& reader, int operand);

    int64_t at(int64_t index, int64_t least, int64_t most) const;
    int64_t at(int64_t row, int64_t column, int64_t least, int64_t most) const;
    void require_all(int64_t least, int64_t most) const;

   private:
    const Problem& problem_;
    std::string_view name_;
    Tensor view_;
    std::vector<std::byte> bytes_;
  };

  Values read(int operand) const { return {*this, operand}; }

  Device& device;
  const Problem& problem;
  const Signature& signature;
  const Call& call;
  const Sizes& sizes;
};

}  // namespace tilewright
