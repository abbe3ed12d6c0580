#pragma once

#include <array>
#include <string_view>

#include "backends/emu/fault.h"
#include "core/target.h"

namespace tilewright::emu {

// One operand of a collective, by lane.
using Registers = std::array<Quad, kMaxWaveSize>;

// Like "mma_sync<bf16>".
std::string_view name_of(MatrixOp op);
bool has_matrix_op(const Target& target, MatrixOp op);

// What sets one architecture's matrix arithmetic apart from another's.
struct MatrixRules {
  bool flushes_subnormals = false;
};
MatrixRules matrix_rules(const Target& target);

// acc += a * b.
void multiply(MatrixOp op, MatrixRules rules, const Registers& a, const Registers& b, Registers& acc);

// Deals the four 8x8 matrices of ldmatrix out to the lanes. Row r of matrix i is rows[8i + r].
void deal_matrices(const Registers& rows, bool transpose, Registers& fragments);

}  // namespace tilewright::emu
