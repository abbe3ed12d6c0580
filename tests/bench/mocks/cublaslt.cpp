// A cuBLASLt that computes on the host. It is written against NVIDIA's header and the layouts in NVIDIA's manual, and
// shares nothing with the code under test. TW_CUBLASLT_FAULT makes it misbehave.
#include <cublasLt.h>
#include <cuda_fp8.h>
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string_view>
#include <vector>

namespace {

// The third algorithm is suggested, but refuses to launch.
constexpr std::array<double, 3> kMicroseconds{400, 250, 0};

struct Layout {
  cudaDataType type;
  int64_t rows, columns, stride;
};

using Attributes = std::map<int, int64_t>;

bool has_fault(std::string_view fault) {
  const char* named = std::getenv("TW_CUBLASLT_FAULT");
  return named != nullptr && fault == named;
}

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "misuse: %s\n", rule);
  std::abort();
}

// Null unless the mock driver is loaded.
template <class Function>
Function* of_driver(const char* name) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return driver == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(driver, name));
}

template <class Handle>
const Layout& layout_of(Handle handle) {
  return *reinterpret_cast<Layout*>(handle);
}

template <class Handle>
Attributes& attributes_of(Handle handle) {
  return *reinterpret_cast<Attributes*>(handle);
}

template <class Handle>
cublasStatus_t set(Handle handle, int attribute, const void* value, size_t bytes, size_t expected_bytes) {
  require(bytes == expected_bytes, "an attribute has its documented size");
  std::memcpy(&attributes_of(handle)[attribute], value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

// Column by column, without gaps.
std::vector<float> read(const void* data, const Layout& layout) {
  require(reinterpret_cast<uintptr_t>(data) % 256 == 0, "a matrix has the alignment that the heuristic assumed");
  static const auto kE4m3 = [] {
    std::array<float, 256> values{};
    for (int code = 0; code < 256; ++code) values[code] = __half2float(__nv_cvt_fp8_to_halfraw(code, __NV_E4M3));
    return values;
  }();
  std::vector<float> values(layout.rows * layout.columns);
  for (size_t i = 0; i < values.size(); ++i) {
    const int64_t place = i / layout.rows * layout.stride + i % layout.rows;
    values[i] = layout.type == CUDA_R_8F_E4M3 ? kE4m3[static_cast<const uint8_t*>(data)[place]]
                                              : __bfloat162float(static_cast<const __nv_bfloat16*>(data)[place]);
  }
  return values;
}

void apply_scales(std::vector<float>& values, const Layout& layout, int64_t mode, int64_t address) {
  if (layout.type != CUDA_R_8F_E4M3 || has_fault("ignores_scales")) return;
  require(address != 0 && address % 16 == 0, "scales are aligned to 16 bytes");
  require(layout.columns % 4 == 0, "with block scales, m and n are multiples of 4");
  const auto* scales = reinterpret_cast<const float*>(address);
  const int64_t padded_blocks = (layout.rows + 511) / 512 * 4;
  const bool tiled = mode == CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
  require(tiled || mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F, "FP8 has block scales");
  for (size_t i = 0; i < values.size(); ++i) {
    const int64_t column = i / layout.rows;
    const int64_t block = i % layout.rows / 128;
    values[i] *= scales[tiled ? column / 128 * padded_blocks + block : block * layout.columns + column];
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
size_t cublasLtGetVersion() { return 130102; }
const char* cublasLtGetStatusName(cublasStatus_t) { return "CUBLAS_STATUS_NOT_SUPPORTED"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  int device = -1;
  if (auto* current = of_driver<int(int*)>("cuCtxGetDevice")) {
    require(current(&device) == 0 && device == 1, "the context of cuda:1 is current");
  }
  *handle = reinterpret_cast<cublasLtHandle_t>(new int);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmul, cublasComputeType_t sums, cudaDataType_t alpha) {
  require(sums == CUBLAS_COMPUTE_32F && alpha == CUDA_R_32F, "sums and alpha are FP32");
  *matmul = reinterpret_cast<cublasLtMatmulDesc_t>(new Attributes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  *preference = reinterpret_cast<cublasLtMatmulPreference_t>(new Attributes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t stride) {
  require(stride >= static_cast<int64_t>(rows), "columns don't overlap");
  *layout = reinterpret_cast<cublasLtMatrixLayout_t>(
      new Layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), stride});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmul) {
  delete &attributes_of(matmul);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  delete &attributes_of(preference);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  delete &layout_of(layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmul, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  const bool pointer =
      attribute == CUBLASLT_MATMUL_DESC_A_SCALE_POINTER || attribute == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER;
  return set(matmul, attribute, value, bytes, pointer ? sizeof(void*) : sizeof(int32_t));
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    size_t bytes) {
  return set(preference, attribute, value, bytes, sizeof(uint64_t));
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  if (has_fault("refuses")) return CUBLAS_STATUS_NOT_SUPPORTED;
  for (*found = 0; *found < std::min<int>(wanted, kMicroseconds.size()); ++*found) {
    const uint64_t workspace_bytes = attributes_of(preference)[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES];
    results[*found] = {{{static_cast<uint64_t>(*found), workspace_bytes}}, workspace_bytes, CUBLAS_STATUS_SUCCESS};
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t matmul, const void* alpha, const void* a_data,
                              cublasLtMatrixLayout_t a_layout, const void* b_data, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void*, cublasLtMatrixLayout_t, void* d_data,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const Layout &a = layout_of(a_layout), &b = layout_of(b_layout), &d = layout_of(d_layout);
  Attributes& attributes = attributes_of(matmul);
  require(attributes[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T, "A is transposed");
  require(attributes[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_N, "B is not");
  require(a.rows == b.rows && d.rows == a.columns && d.columns == b.columns, "the shapes agree");
  require(d.type == CUDA_R_16BF && *static_cast<const float*>(beta) == 0, "D is bf16, and C is not read");
  require(workspace != nullptr && workspace_bytes >= algorithm->data[1], "the workspace is as large as promised");
  const double microseconds = kMicroseconds.at(algorithm->data[0]);
  if (microseconds == 0) return CUBLAS_STATUS_NOT_SUPPORTED;

  static int launches = 0;
  ++launches;
  require(!has_fault("crashes") || a.type != CUDA_R_8F_E4M3, "this is the planted crash");
  while (has_fault("hangs") && launches > 20) pause();
  if (auto* spend = of_driver<void(void*, double)>("mock_spend")) spend(stream, microseconds);

  std::vector<float> left = read(a_data, a);
  std::vector<float> right = read(b_data, b);
  apply_scales(left, a, attributes[CUBLASLT_MATMUL_DESC_A_SCALE_MODE],
               attributes[CUBLASLT_MATMUL_DESC_A_SCALE_POINTER]);
  apply_scales(right, b, attributes[CUBLASLT_MATMUL_DESC_B_SCALE_MODE],
               attributes[CUBLASLT_MATMUL_DESC_B_SCALE_POINTER]);
  for (int64_t column = has_fault("leaves_a_row") ? 1 : 0; column < d.columns; ++column) {
    for (int64_t row = 0; row < d.rows; ++row) {
      float sum = 0;
      for (int64_t i = 0; i < a.rows; ++i) sum += left[row * a.rows + i] * right[column * b.rows + i];
      static_cast<__nv_bfloat16*>(d_data)[column * d.stride + row] = *static_cast<const float*>(alpha) * sum;
    }
  }
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
