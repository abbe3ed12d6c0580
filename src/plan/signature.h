#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/problem.h"
#include "core/target.h"
#include "plan/call.h"
#include "plan/declaration.h"

namespace tilewright {

constexpr int kWidestAccess = 16;

// One dimension of an operand: `offset`, plus `scale` times a run-time size if it names one.
struct Dim {
  std::string_view noun;  // plural, for errors: "out has 16 heads but ..."
  int size = -1;          // index into Sizes
  int64_t scale = 1;
  int64_t offset = 0;

  int64_t extent(const Sizes& sizes) const { return offset + (size < 0 ? 0 : scale * sizes[size]); }
};

struct OperandSpec {
  static constexpr int kLastDim = -1;

  std::string_view name;
  DType dtype = DType::bf16;
  std::vector<Dim> dims;
  Access access = Access::read;
  int alignment = 0;         // bytes, of the base and the other strides; 0 means one element
  int dense_dim = kLastDim;  // the dimension whose stride must be 1
  bool present = true;       // if not, this problem has no such operand, and passing one is an error
  unsigned in_place_of = 0;  // a bit for each input that this output may be, element for element
};

// An op's Declaration, resolved for one problem. Launch checks calls against it, and `check` builds its inputs from it.
struct Signature {
  std::vector<OperandSpec> operands;
  Sizes bounds{};  // kLargestSize where the problem sets none
  // Gives the first size, if no operand has that as a dimension.
  std::optional<Dim> first_size;

  // The run-time sizes of a call. Throws, naming the operand, if the call disagrees with the signature or with itself.
  // Allocates only to throw.
  Sizes measure(const Call& call, const Problem& problem) const;
  // Throws if an output of a measured call, or its workspace, shares memory with anything else. Allocates only to
  // throw.
  void refuse_overlaps(const Call& call, const Tensor& workspace, const Problem& problem) const;
};

// The type that `key` names, where `fp8` is the target's own format, and `auto` is `dtype`, or bf16 for FP8.
DType dtype_of(const Problem& problem, std::string_view key, const Target& target);

// The `align` key: bytes, of bases and strides. The default, 0, means the maximum that the sizes allow.
KeySpec align_key();
// The alignment in force, given the length in bytes of each kind of row, and never less than `element_bytes`.
int alignment_for(const Problem& problem, std::initializer_list<int64_t> row_bytes, int element_bytes);
// The largest alignment, up to 16, that a tensor's base and strides allow.
int alignment_of(const Tensor& tensor);

}  // namespace tilewright
