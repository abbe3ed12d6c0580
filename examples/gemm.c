/* Quantises activations and weights to block FP8, and multiplies them.
 *
 * Usage: gemm [DEVICE]. The tensors are in host memory, so DEVICE is "cpu" (the default) or "emu:ARCH". On a GPU the
 * calls are the same, with the card's memory and a stream of yours. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilewright/tilewright.h>

enum { M = 2, N = 4, K = 256, BLOCKS = K / 128 };

static void check(tw_status status) {
  if (status == TW_OK) return;
  fprintf(stderr, "%s\n", tw_last_error());
  exit(EXIT_FAILURE);
}

static void* allocate(size_t bytes) {
  void* memory = malloc(bytes); /* aligned to 16 bytes, as the kernels like */
  if (memory == NULL && bytes > 0) exit(EXIT_FAILURE);
  return memory;
}

/* `shape` must outlive the view. */
static tw_tensor new_matrix(tw_dtype dtype, size_t element_bytes, const int64_t shape[2]) {
  void* data = allocate((size_t)(shape[0] * shape[1]) * element_bytes);
  return (tw_tensor){.struct_size = sizeof(tw_tensor), .data = data, .dtype = dtype, .rank = 2, .shape = shape};
}

/* Every value of row i is step * 2^i, which FP8 keeps exactly. A bf16 is the upper half of a float. */
static void fill_rows(const tw_tensor* matrix, float step) {
  for (int64_t row = 0; row < matrix->shape[0]; ++row) {
    const float value = step * (float)(1 << row);
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    for (int64_t i = 0; i < K; ++i) ((uint16_t*)matrix->data)[row * K + i] = (uint16_t)(bits >> 16);
  }
}

static void quantize(tw_device* device, const char* problem, const tw_tensor* x, const tw_tensor* codes,
                     const tw_tensor* scales) {
  tw_plan* plan;
  check(tw_prepare(device, problem, NULL, &plan));
  const size_t workspace_bytes = tw_plan_workspace_bytes(plan);
  void* workspace = allocate(workspace_bytes);
  const tw_quantize_args args = {.struct_size = sizeof args, .x = x, .codes = codes, .scales = scales};
  check(tw_quantize(plan, &args, workspace, workspace_bytes, NULL));
  free(workspace);
  tw_plan_destroy(plan);
}

static void multiply(tw_device* device, const tw_gemm_args* args) {
  /* m is a bound: this plan serves any number of rows up to 2. An engine prepares once, and launches at every step. */
  tw_plan* plan;
  check(tw_prepare(device, "gemm:m=2,n=4,k=256,out_dtype=fp32", NULL, &plan));
  const tw_bucket* bucket;
  for (size_t i = 0; (bucket = tw_plan_bucket(plan, i)) != NULL; ++i) {
    fprintf(stderr, "m <= %d: %s (%s tier, %s)\n", (int)bucket->limit, bucket->config, bucket->tier, bucket->rung);
  }
  const size_t workspace_bytes = tw_plan_workspace_bytes(plan);
  void* workspace = allocate(workspace_bytes);
  check(tw_gemm(plan, args, workspace, workspace_bytes, NULL));
  free(workspace);
  tw_plan_destroy(plan);
}

int main(int argc, char** argv) {
  const char* name = argc > 1 ? argv[1] : "cpu";
  if (strcmp(name, "cpu") != 0 && strncmp(name, "emu:", 4) != 0) {
    fprintf(stderr, "this example's tensors are in host memory, so it needs cpu or emu:ARCH\n");
    return 2;
  }
  tw_device* device;
  check(tw_device_open(name, &device));
  const tw_dtype fp8 = tw_device_fp8_dtype(device);

  const tw_tensor x = new_matrix(TW_BF16, 2, (const int64_t[]){M, K});
  const tw_tensor x_codes = new_matrix(fp8, 1, x.shape);
  const tw_tensor x_scales = new_matrix(TW_FP32, 4, (const int64_t[]){M, BLOCKS});
  fill_rows(&x, 1.0F);
  quantize(device, "quantize:m=2,k=256", &x, &x_codes, &x_scales);

  const tw_tensor w = new_matrix(TW_BF16, 2, (const int64_t[]){N, K});
  const tw_tensor w_codes = new_matrix(fp8, 1, w.shape);
  const tw_tensor w_scales = new_matrix(TW_FP32, 4, (const int64_t[]){1, BLOCKS});
  fill_rows(&w, 0.25F);
  quantize(device, "quantize:m=4,k=256,weights=1", &w, &w_codes, &w_scales);

  const tw_tensor out = new_matrix(TW_FP32, 4, (const int64_t[]){M, N});
  const tw_gemm_args args = {.struct_size = sizeof args,
                             .a = &x_codes,
                             .b = &w_codes,
                             .a_scales = &x_scales,
                             .b_scales = &w_scales,
                             .out = &out};
  multiply(device, &args);
  for (int i = 0; i < M * N; ++i) printf("%.1f%c", ((const float*)out.data)[i], i % N == N - 1 ? '\n' : ' ');

  const tw_tensor* all[] = {&x, &x_codes, &x_scales, &w, &w_codes, &w_scales, &out};
  for (size_t i = 0; i < sizeof all / sizeof all[0]; ++i) free(all[i]->data);
  tw_device_close(device);
  return 0;
}
