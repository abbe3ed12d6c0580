#pragma once

#include "core/dtype.h"
#include "templates/small/activation_constants.h"
#include "templates/small/args.h"

// The simd tier of the small ops. Threads share out whole rows, so a single row starts no team.
namespace tilewright::cpu {

void rmsnorm(const tw::RmsNormArgs& args, DType type, int threads);
void activation(const tw::ActivationArgs& args, DType type, tw::Activation kind, int threads);
void embedding(const tw::EmbeddingArgs& args, int threads);
void rope(const tw::RopeArgs& args, DType type, DType cache_type, bool adjacent, int threads);
// A scale covers block_rows x block values.
void quantize(const tw::QuantizeArgs& args, DType type, DType code_type, int block_rows, int block, int threads);
void convert_fp8(const tw::ConvertFp8Args& args, DType from, DType to, int threads);

}  // namespace tilewright::cpu
