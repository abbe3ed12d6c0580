#pragma once

#include "templates/gemm/args.h"

// What the host and the MoE templates agree on. A pair is a token with one of its experts; pair p belongs to token
// p / top_k.
namespace tw::moe {

constexpr int kThreads = 128;
constexpr int kRun = 4;

// Blocks that work along rows have a thread for each run.
constexpr int blocks_per_row(int columns) { return ceil_div(columns, kThreads * kRun); }

struct Routing {
  const int* ids;
  const float* weights;
  int64 id_stride, weight_stride;
  int top_k;
  int first_expert, local_experts;

  constexpr int id(int token, int choice) const { return ids[token * id_stride + choice]; }
  constexpr float weight(int token, int choice) const { return weights[token * weight_stride + choice]; }
  constexpr bool is_local(int token, int choice) const {
    const int expert = id(token, choice);
    return expert >= first_expert && expert - first_expert < local_experts;
  }
};

// Makes the operand a of a GEMM: from x, or from the results of gate and up.
struct OperandArgs {
  gemm::MatrixView values, gates, out;
  float* scales;  // dense
  Routing routing;
  int columns;
};

struct CombineArgs {
  gemm::MatrixView pairs, out;
  Routing routing;
  int columns;
};

}  // namespace tw::moe
