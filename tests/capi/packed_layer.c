/* Stores random 4-bit weights as a checkpoint would, repacks them, and prints the relative errors of gemm, grouped_gemm
 * and moe beside plain C.
 *
 * Usage: packed_layer DEVICE WEIGHTS LAYOUT */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilewright/tilewright.h>

/* The matrices are square, so one serves as every projection. The row of x goes to the last expert. */
enum { EXPERTS = 2, LAST = EXPERTS - 1, N = 64, MAX_GROUPS = N / 16 };

#define TENSOR(data, dtype, ...)                                                                          \
  (&(const tw_tensor){sizeof(tw_tensor), data, dtype, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
                      (const int64_t[]){__VA_ARGS__}, NULL})

static tw_device* device;
static const char *weights, *layout;
static char format_keys[64];
static double exact[EXPERTS][N][N];

static void check(tw_status status) {
  if (status == TW_OK) return;
  fprintf(stderr, "%s\n", tw_last_error());
  exit(EXIT_FAILURE);
}

static int is(const char* text, const char* word) { return strcmp(text, word) == 0; }

/* Exact for the values here. */
static uint16_t to_bf16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (uint16_t)(bits >> 16);
}

static float from_bf16(uint16_t half) {
  const uint32_t bits = (uint32_t)half << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static tw_plan* prepare(const char* sizes) {
  char line[256];
  tw_plan* plan;
  snprintf(line, sizeof line, "%s,%s", sizes, format_keys);
  check(tw_prepare(device, line, NULL, &plan));
  return plan;
}

static void launch_once(const char* sizes, const void* args) {
  tw_plan* plan = prepare(sizes);
  void* workspace = malloc(tw_plan_workspace_bytes(plan));
  check(tw_launch(plan, args, workspace, tw_plan_workspace_bytes(plan), NULL));
  free(workspace);
  tw_plan_destroy(plan);
}

typedef struct Checkpoint {
  __attribute__((aligned(16))) uint32_t values[EXPERTS][N * N / 8];
  uint16_t half_scales[EXPERTS * N * MAX_GROUPS];
  uint8_t byte_scales[EXPERTS * N * MAX_GROUPS], zero_bytes[EXPERTS * N * MAX_GROUPS];
  uint32_t zero_words[EXPERTS * MAX_GROUPS * N / 8];
} Checkpoint;

static const float kGlobalScale = 0.015625F;

static void draw_group(Checkpoint* stored, int expert, int n, int group, int groups) {
  static const int kAwqNibbles[] = {0, 4, 1, 5, 2, 6, 3, 7};
  static const double kE2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const int shift = 4 * (is(layout, "awq") ? kAwqNibbles[n % 8] : n % 8);
  const int at = expert * N * groups + (is(layout, "rows") ? n * groups + group : group * N + n);
  const int zero = rand() % 16, exponent = rand() % 3;
  const double scale = ldexp(1, exponent - 6);
  stored->half_scales[at] = to_bf16((float)scale);
  stored->byte_scales[at] = (uint8_t)(is(weights, "mxfp4") ? 127 + exponent - 6 : (7 + exponent) << 3);
  stored->zero_bytes[at] = (uint8_t)zero;
  stored->zero_words[at / 8] += (uint32_t)(zero - is(layout, "gptq")) << shift;
  for (int k = group * N / groups; k < (group + 1) * N / groups; ++k) {
    const int code = rand() % 16;
    exact[expert][n][k] = scale * (is(weights, "int4") ? code - zero : (code < 8 ? 1 : -1) * kE2m1[code % 8]);
    const int word = is(layout, "rows") ? (n * N + k) / 8 : is(layout, "awq") ? (k * N + n) / 8 : k / 8 * N + n;
    stored->values[expert][word] |= (uint32_t)code << (is(layout, "awq") ? shift : k % 8 * 4);
  }
}

/* `shape` must outlive the result. */
static tw_tensor repacked(int64_t shape[TW_MAX_RANK]) {
  static Checkpoint stored;
  const int is_int4 = is(weights, "int4"), groups = is(weights, "nvfp4") ? N / 16 : N / 32;
  for (int i = 0; i < EXPERTS * N * groups; ++i)
    draw_group(&stored, i / groups / N, i / groups % N, i % groups, groups);

  char sizes[64];
  snprintf(sizes, sizeof sizes, "repack:experts=2,n=64,k=64,layout=%s", layout);
  tw_plan* plan = prepare(sizes);
  tw_tensor out = {.struct_size = sizeof out, .dtype = TW_UINT8, .shape = shape};
  check(tw_plan_shape(plan, "out", &out.rank, shape));
  out.data = malloc((size_t)(shape[0] * shape[1] * shape[2]));

  tw_tensor global_scale = *TENSOR((void*)&kGlobalScale, TW_FP32, EXPERTS, N, 1);
  global_scale.strides = (const int64_t[]){0, 0, 0};
  const int by_rows = is(layout, "rows");
  const tw_repack_args args = {
      .struct_size = sizeof args,
      .values = by_rows             ? TENSOR(stored.values, TW_UINT8, EXPERTS, N, N / 2)
                : is(layout, "awq") ? TENSOR(stored.values, TW_INT32, EXPERTS, N, N / 8)
                                    : TENSOR(stored.values, TW_INT32, EXPERTS, N / 8, N),
      .scales = is_int4 ? TENSOR(stored.half_scales, TW_BF16, EXPERTS, by_rows ? N : groups, by_rows ? groups : N)
                        : TENSOR(stored.byte_scales, is(weights, "mxfp4") ? TW_UINT8 : TW_E4M3FN, EXPERTS, N, groups),
      .zero_points = !is_int4  ? NULL
                     : by_rows ? TENSOR(stored.zero_bytes, TW_UINT8, EXPERTS, N, groups)
                               : TENSOR(stored.zero_words, TW_INT32, EXPERTS, groups, N / 8),
      .row_scales = is(weights, "nvfp4") ? &global_scale : NULL,
      .out = &out};
  check(tw_repack(plan, &args, NULL, 0, NULL));
  tw_plan_destroy(plan);
  return out;
}

static void multiply(const double x[N], double y[N]) {
  for (int n = 0; n < N; ++n) {
    y[n] = 0;
    for (int k = 0; k < N; ++k) y[n] += exact[LAST][n][k] * x[k];
  }
}

/* It also clears `actual`, for the next op. */
static void print_error(uint16_t actual[N], const double expected[N]) {
  double error = 0, norm = 0;
  for (int n = 0; n < N; ++n) {
    error = hypot(error, from_bf16(actual[n]) - expected[n]);
    norm = hypot(norm, expected[n]);
    actual[n] = 0;
  }
  printf("%g\n", error / norm);
}

int main(int argc, char** argv) {
  if (argc != 4) return EXIT_FAILURE;
  check(tw_device_open(argv[1], &device));
  weights = argv[2];
  layout = argv[3];
  snprintf(format_keys, sizeof format_keys, "weights=%s%s", weights, is(weights, "int4") ? ",group=32,zeros=1" : "");
  int64_t shape[TW_MAX_RANK];
  const tw_tensor all = repacked(shape);

  __attribute__((aligned(16))) uint16_t x_bits[N], out_bits[N] = {0};
  double x_values[N], product[N], gated[N], result[N];
  for (int k = 0; k < N; ++k) x_bits[k] = to_bf16((float)(x_values[k] = (rand() % 17 - 8) / 4.0));
  multiply(x_values, product);
  for (int n = 0; n < N; ++n) gated[n] = product[n] * product[n] / (1 + exp(-product[n]));
  multiply(gated, result);

  int32_t expert = LAST;
  float weight = 1;
  const tw_tensor *x = TENSOR(x_bits, TW_BF16, 1, N), *out = TENSOR(out_bits, TW_BF16, 1, N);
  const tw_tensor* last = TENSOR((char*)all.data + LAST * shape[1] * shape[2], TW_UINT8, shape[1], shape[2]);
  launch_once("gemm:m=1,n=64,k=64", &(tw_gemm_args){sizeof(tw_gemm_args), .a = x, .b = last, .out = out});
  print_error(out_bits, product);
  launch_once("grouped_gemm:rows=0/1,n=64,k=64",
              &(tw_grouped_gemm_args){sizeof(tw_grouped_gemm_args), .a = x, .b = &all, .out = out,
                                      .row_experts = TENSOR(&expert, TW_INT32, 1)});
  print_error(out_bits, product);
  launch_once(
      "moe:tokens=1,experts=2,top_k=1,hidden=64,inter=64,router=given",
      &(tw_moe_args){sizeof(tw_moe_args), .x = x, .gate = &all, .up = &all, .down = &all, .out = out,
                     .expert_ids = TENSOR(&expert, TW_INT32, 1, 1), .expert_weights = TENSOR(&weight, TW_FP32, 1, 1)});
  print_error(out_bits, result);
  free(all.data);
  tw_device_close(device);
  return 0;
}
