#pragma once

#include "templates/gemm/args.h"

// What the host and the MoE templates agree on. A pair is a token with one of its experts; pair p belongs to token
// p / top_k.
namespace tw {

constexpr int kMoeThreads = 128;
constexpr int kMoeRun = 4;

// Blocks that work along rows have a thread for each run.
constexpr int moe_blocks_per_row(int columns) { return ceil_div(columns, kMoeThreads * kMoeRun); }

struct Routing {
  int* ids;
  float* weights;
  int64 id_stride, weight_stride;
  int top_k;
  int first_expert, local_experts;

  constexpr int& id(int token, int choice) const { return ids[token * id_stride + choice]; }
  constexpr float& weight(int token, int choice) const { return weights[token * weight_stride + choice]; }
  constexpr bool is_local(int token, int choice) const {
    const int expert = id(token, choice);
    return expert >= first_expert && expert - first_expert < local_experts;
  }
};

struct RouteArgs {
  MatrixView logits;
  Routing routing;
  int experts;
  bool sigmoid, renormalize;
};

// Makes the left operand of a product: from x, or from the results of gate and up.
struct MoeOperandArgs {
  MatrixView values, gates, out;
  float* scales;  // dense
  Routing routing;
  int columns;
};

struct MoeSumArgs {
  MatrixView pairs, out;
  Routing routing;
  int columns;
};

}  // namespace tw
