// Captures a kernel of its own and two of Tilewright's in one CUDA graph, and replays it with new inputs. The context,
// the stream and the memory are all this program's.
#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <tilewright/tilewright.hpp>
#include <vector>

namespace api = tilewright::api;

constexpr int kM = 4, kN = 128, kK = 256, kBlocks = kK / 128;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

// It lives as long as the program.
template <class T>
T* allocate(size_t count) {
  T* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(T)));
  return memory;
}

// Every value of row i becomes *step * (i + 1).
__global__ void fill_rows(__nv_bfloat16* x, const float* step) {
  x[blockIdx.x * kK + threadIdx.x] = __float2bfloat16(*step * static_cast<float>(blockIdx.x + 1));
}

// Block-FP8 weights that are all 1.
void set_weights(const api::Tensor& codes, const api::Tensor& scales) {
  constexpr int kCodeOfOne = 0x38;
  const std::vector<float> ones(kBlocks, 1.0F);
  check(cudaMemset(codes.data, kCodeOfOne, kN * kK));
  check(cudaMemcpy(scales.data, ones.data(), kBlocks * sizeof(float), cudaMemcpyHostToDevice));
  check(cudaDeviceSynchronize());
}

void run() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  float* step = allocate<float>(1);
  const api::Tensor x(allocate<__nv_bfloat16>(kM * kK), TW_BF16, {kM, kK});
  const api::Tensor x_codes(allocate<char>(kM * kK), TW_E4M3FN, {kM, kK});
  const api::Tensor x_scales(allocate<float>(kM * kBlocks), TW_FP32, {kM, kBlocks});
  const api::Tensor w_codes(allocate<char>(kN * kK), TW_E4M3FN, {kN, kK});
  const api::Tensor w_scales(allocate<float>(kBlocks), TW_FP32, {1, kBlocks});
  const api::Tensor out(allocate<float>(kM * kN), TW_FP32, {kM, kN});
  set_weights(w_codes, w_scales);

  tw_quantize_args quantize_args{};
  quantize_args.x = &x;
  quantize_args.codes = &x_codes;
  quantize_args.scales = &x_scales;
  tw_gemm_args gemm_args{};
  gemm_args.a = &x_codes;
  gemm_args.a_scales = &x_scales;
  gemm_args.b = &w_codes;
  gemm_args.b_scales = &w_scales;
  gemm_args.out = &out;

  const api::Device device("cuda:0");
  const api::Plan quantize = device.prepare_for("quantize:m=4,k=256", quantize_args);
  const api::Plan gemm = device.prepare_for("gemm:m=4,n=128,k=256", gemm_args);
  // Launches on one stream can share a workspace.
  const size_t bytes = std::max(quantize.workspace_bytes(), gemm.workspace_bytes());
  void* workspace = allocate<char>(bytes);

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  fill_rows<<<kM, kK, 0, stream>>>(static_cast<__nv_bfloat16*>(x.data), step);
  quantize.launch(quantize_args, {workspace, bytes}, stream);
  gemm.launch(gemm_args, {workspace, bytes}, stream);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&replay, graph, 0));

  std::vector<float> result(kM * kN);
  for (const float value : {1.0F, 0.25F}) {
    check(cudaMemcpyAsync(step, &value, sizeof value, cudaMemcpyHostToDevice, stream));
    check(cudaGraphLaunch(replay, stream));
    check(cudaMemcpyAsync(result.data(), out.data, result.size() * sizeof(float), cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    // Prints 256 512 768 1024, and then 64 128 192 256.
    for (int row = 0; row < kM; ++row) std::printf("%.0f%c", result[row * kN], row == kM - 1 ? '\n' : ' ');
  }
  check(cudaGraphExecDestroy(replay));
  check(cudaGraphDestroy(graph));
  check(cudaStreamDestroy(stream));
}

int main() {
  try {
    run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
