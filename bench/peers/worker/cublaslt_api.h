#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "support/shared_library.h"

namespace tilewright::peers {

// The part of cuBLASLt that is used. A test compares it with cublasLt.h. Each call returns zero on success.
struct CublasLtApi {
  using Handle = void*;  // the library's, or a descriptor

  struct Algorithm {
    std::array<uint64_t, 8> opaque;
  };
  struct Heuristic {
    Algorithm algorithm;
    size_t workspace_bytes;
    int status;
    float waves;
    std::array<int, 4> reserved;
  };

  // Types of element, and of accumulation.
  static constexpr int kFp32 = 0;
  static constexpr int kFp16 = 2;
  static constexpr int kBf16 = 14;
  static constexpr int kE4m3 = 28;
  static constexpr int kComputeFp32 = 68;
  // Attributes of a matmul descriptor, and their values.
  static constexpr int kTransposeA = 3;
  static constexpr int kAScales = 17;
  static constexpr int kBScales = 18;
  static constexpr int kAScaleMode = 31;
  static constexpr int kBScaleMode = 32;
  static constexpr int32_t kTransposed = 1;
  static constexpr int32_t kScalePer128 = 4;
  static constexpr int32_t kScalePer128x128 = 5;
  // An attribute of a preference.
  static constexpr int kMaxWorkspaceBytes = 1;

  EntryPoint<size_t()> version;
  EntryPoint<const char*(int status)> status_name;
  EntryPoint<int(Handle*)> create;
  EntryPoint<int(Handle*, int compute_type, int scale_type)> create_matmul;
  EntryPoint<int(Handle)> destroy_matmul;
  EntryPoint<int(Handle, int attribute, const void* value, size_t bytes)> set_matmul_attribute;
  EntryPoint<int(Handle*, int type, uint64_t rows, uint64_t columns, int64_t column_stride)> create_layout;
  EntryPoint<int(Handle)> destroy_layout;
  EntryPoint<int(Handle*)> create_preference;
  EntryPoint<int(Handle)> destroy_preference;
  EntryPoint<int(Handle, int attribute, const void* value, size_t bytes)> set_preference_attribute;
  EntryPoint<int(Handle library, Handle matmul, Handle a, Handle b, Handle c, Handle d, Handle preference, int wanted,
                 Heuristic*, int* found)>
      suggest_algorithms;
  EntryPoint<int(Handle library, Handle matmul, const void* alpha, const void* a, Handle a_layout, const void* b,
                 Handle b_layout, const void* beta, const void* c, Handle c_layout, void* d, Handle d_layout,
                 const Algorithm*, void* workspace, size_t workspace_bytes, Handle stream)>
      multiply;
};

#define TW_CUBLASLT_ENTRY_POINTS(X)                                 \
  X(version, cublasLtGetVersion)                                    \
  X(status_name, cublasLtGetStatusName)                             \
  X(create, cublasLtCreate)                                         \
  X(create_matmul, cublasLtMatmulDescCreate)                        \
  X(destroy_matmul, cublasLtMatmulDescDestroy)                      \
  X(set_matmul_attribute, cublasLtMatmulDescSetAttribute)           \
  X(create_layout, cublasLtMatrixLayoutCreate)                      \
  X(destroy_layout, cublasLtMatrixLayoutDestroy)                    \
  X(create_preference, cublasLtMatmulPreferenceCreate)              \
  X(destroy_preference, cublasLtMatmulPreferenceDestroy)            \
  X(set_preference_attribute, cublasLtMatmulPreferenceSetAttribute) \
  X(suggest_algorithms, cublasLtMatmulAlgoGetHeuristic)             \
  X(multiply, cublasLtMatmul)

}  // namespace tilewright::peers
