/* Tilewright's C API. docs/reference/c-api.md is its manual.
 *
 * Open a device, prepare a plan from a problem line, and launch it as often as you like. The memory and the streams
 * are the caller's. Every function is safe across threads.
 *
 * A struct begins with `struct_size`, which the caller sets to its sizeof. Zero the rest before filling it in: zero is
 * each field's default, and an operand that the problem doesn't have stays null. */
#ifndef TILEWRIGHT_TILEWRIGHT_H
#define TILEWRIGHT_TILEWRIGHT_H

#include <stddef.h>
#include <stdint.h>

#define TW_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Errors and logs */

/* Later versions may add codes. */
typedef int32_t tw_status;
enum {
  TW_OK = 0,
  TW_ERROR_INVALID_ARGUMENT = 1, /* a problem line, a tensor or an option is wrong */
  TW_ERROR_UNSUPPORTED = 2,      /* well formed, but past a limit, or the device or compiler is absent */
  TW_ERROR_COMPILE = 3,
  TW_ERROR_DEVICE = 4,
  TW_ERROR_OUT_OF_MEMORY = 5,
  TW_ERROR_IO = 6,
  TW_ERROR_INTERNAL = 7,
  TW_ERROR_WRONG_TYPE = 8 /* only from tw_derive: an operand or a size is missing, or a dtype is wrong */
};

/* The message of this thread's last failed call, or "". It is valid until that thread's next failed call. */
TW_API const char* tw_last_error(void);

typedef int32_t tw_log_level;
enum { TW_LOG_DEBUG = 0, TW_LOG_INFO = 1, TW_LOG_WARNING = 2, TW_LOG_ERROR = 3 };

/* Any thread that is inside the library may call it. */
typedef void (*tw_log_callback)(tw_log_level level, const char* message, void* user_data);

/* For the whole process. Null restores the default, standard error. TILEWRIGHT_LOG sets the threshold. */
TW_API tw_status tw_set_log_callback(tw_log_callback callback, void* user_data);

/* Like "0.1.0". */
TW_API const char* tw_version(void);

/* Tensors */

typedef int32_t tw_dtype;
enum {
  TW_BF16 = 1,
  TW_FP16 = 2,
  TW_FP32 = 3,
  TW_E4M3FN = 4,
  TW_E4M3FNUZ = 5,
  TW_INT32 = 6,
  TW_INT64 = 7,
  TW_UINT8 = 8
};

/* A view of the device's memory. The view, its shape and its strides are on the host, and no call keeps them. */
typedef struct tw_tensor {
  size_t struct_size;
  void* data;
  tw_dtype dtype;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* in elements; null means dense, row-major */
} tw_tensor;

/* Devices */

typedef struct tw_device tw_device;

typedef void (*tw_device_visitor)(const char* name, void* user_data);

/* Calls `visit` with the name of each device that is usable: the GPUs, then "cpu", then the emulated ones. */
TW_API tw_status tw_list_devices(tw_device_visitor visit, void* user_data);

/* `name` is "cuda:N", "hip:N", "cpu" or "emu:ARCH". Null or "" means the first GPU, or else "cpu". */
TW_API tw_status tw_device_open(const char* name, tw_device** device);
/* Its plans stay usable. Null is ignored. */
TW_API void tw_device_close(tw_device* device);
TW_API const char* tw_device_name(const tw_device* device);
/* What `fp8` means in a problem line: TW_E4M3FN or TW_E4M3FNUZ. */
TW_API tw_dtype tw_device_fp8_dtype(const tw_device* device);
/* Gives TW_ERROR_DEVICE, once, if a GPU kernel of this device's plans has met an index or a length out of range. Every
 * launch does so too. It waits for nothing, so call it after your own wait for a last launch or for a graph. */
TW_API tw_status tw_device_check_indices(tw_device* device);

/* Plans */

typedef struct tw_plan tw_plan;

typedef struct tw_prepare_options {
  size_t struct_size;
  const char* tier;   /* consider only this tier, such as "portable" */
  const char* config; /* use this config or fail; spelled as in tw_bucket */
} tw_prepare_options;

/* A rung of the fallback ladder that a bucket did not take. The plan owns it, and later versions may add fields. */
typedef struct tw_skipped_rung {
  size_t struct_size;
  const char* rung;
  const char* config; /* "" if the rung had none to offer */
  const char* reason;
} tw_skipped_rung;

/* What serves one range of sizes. The plan owns it, and later versions may add fields. */
typedef struct tw_bucket {
  size_t struct_size;
  int64_t limit;       /* the maximum rows or tokens that it serves */
  const char* tier;    /* "hopper", "matrix", "portable" or "simd" */
  const char* rung;    /* "exact", "nearest_shape", "same_arch", "default", "plain", "portable" or "requested" */
  const char* config;  /* "kernel:name=value,..." */
  const char* problem; /* the line that stands for the bucket in lookup and tuning */
  const tw_skipped_rung* const* skipped; /* in the order tried, and then null */
} tw_bucket;

/* Does everything slow: looks up configs, compiles them and checks them. `problem` is a line such as
 * "gemm:m=64,n=2112,k=7168", whose rows, tokens and lengths are upper bounds. `options` may be null. */
TW_API tw_status tw_prepare(tw_device* device, const char* problem, const tw_prepare_options* options, tw_plan** plan);
/* Call it only once the plan's launches have finished, and no graph that holds one will run again. Null is ignored. */
TW_API void tw_plan_destroy(tw_plan* plan);
/* The problem line in its one spelling. */
TW_API const char* tw_plan_problem(const tw_plan* plan);
TW_API size_t tw_plan_workspace_bytes(const tw_plan* plan);
/* In ascending order of their limits; null past the last. */
TW_API const tw_bucket* tw_plan_bucket(const tw_plan* plan, size_t index);

enum { TW_MAX_RANK = 4 };

/* The shape that the plan needs of an operand, such as "out" of `repack`. A size that may vary is at its bound, or 2^30
 * if it has none. */
TW_API tw_status tw_plan_shape(const tw_plan* plan, const char* operand, int32_t* rank, int64_t shape[TW_MAX_RANK]);

/* Launches
 *
 * Each checks its tensors against the plan, then enqueues the work on `stream`: a CUstream, a hipStream_t, or null.
 * It allocates nothing and never synchronises, so it can be captured. A refused call writes nothing. `workspace` is
 * device memory, aligned to 16 bytes, that no other launch is using; its contents don't matter.
 *
 * An output may share memory with nothing else, unless its comment says so. `cpu` and `emu` refuse an index or a length
 * that is out of range. A GPU's kernel touches nothing outside its tensors, and the device's next launch fails instead.
 *
 * A comment that begins with a key gives the problems that have that operand. */

/* For `attention` and `decode`. A sequence's queries are its last keys. */
typedef struct tw_attention_args {
  size_t struct_size;
  const tw_tensor* q;           /* [tokens, heads, head_dim] */
  const tw_tensor* k;           /* [pages, page, kv_heads, head_dim], or unpaged as `index` says */
  const tw_tensor* v;           /* v_in_k=0: the same, with v_dim */
  const tw_tensor* out;         /* [tokens, heads, v_dim] */
  const tw_tensor* q_starts;    /* int32 [sequences + 1], first rows of q; not in `decode` or with index=dense */
  const tw_tensor* kv_lens;     /* index=table or batched: int32 [sequences] */
  const tw_tensor* block_table; /* index=table: [sequences, any width], page ids */
  const tw_tensor* kv_starts;   /* index=slots or packed: int32 [sequences + 1], first entries of `slots` or k */
  const tw_tensor* slots;       /* index=slots: [any length], page id * page + position in the page */
  const tw_tensor* sinks;       /* sinks=1: fp32 [heads] */
  const tw_tensor* alibi;       /* alibi=1: fp32 [heads], the slopes; [sequences, heads] with batched_alibi=1 */
  const tw_tensor* k_scale;     /* kv_dtype=fp8: fp32 [1] */
  const tw_tensor* v_scale;     /* kv_dtype=fp8, v_in_k=0: fp32 [1] */
  const tw_tensor* lse;         /* lse=1: fp32 [tokens, heads], written: the natural log-sum-exp */
  double softmax_scale;         /* zero means 1 / sqrt(head_dim) */
  const tw_tensor* out_scales;  /* out_dtype=fp8: fp32 [tokens, heads * v_dim / block], written */
  const tw_tensor* indices;     /* top=N: int32 [tokens, N], each query's keys as positions in its sequence, or -1 */
  const tw_tensor* mask;        /* mask=1: uint8 [tokens, any width], 0 for each new token that a query must not see */
  const tw_tensor* mask_starts; /* ragged_mask=1: int32 [sequences + 1], each one's first entry of a flat `mask` */
  const tw_tensor* k_new;       /* new_keys=1: [tokens, kv_heads, head_dim], which follow the keys in `slots` */
  const tw_tensor* v_new;       /* new_keys=1, v_in_k=0: [tokens, kv_heads, v_dim] */
} tw_attention_args;

TW_API tw_status tw_attention(const tw_plan* plan, const tw_attention_args* args, void* workspace,
                              size_t workspace_bytes, void* stream);
TW_API tw_status tw_decode(const tw_plan* plan, const tw_attention_args* args, void* workspace, size_t workspace_bytes,
                           void* stream);

/* Joins two attention results over disjoint keys. The outputs may be either input. */
typedef struct tw_merge_args {
  size_t struct_size;
  const tw_tensor* a;     /* [tokens, heads, v_dim] */
  const tw_tensor* a_lse; /* fp32 [tokens, heads] */
  const tw_tensor* b;
  const tw_tensor* b_lse;
  const tw_tensor* out;
  const tw_tensor* lse;
} tw_merge_args;

TW_API tw_status tw_merge(const tw_plan* plan, const tw_merge_args* args, void* workspace, size_t workspace_bytes,
                          void* stream);

/* Rotates q and k in place, and writes k and v into a paged cache. With qk_norm=1 it first RMS-normalises each head of
 * q and k. With rotary_dim=0 nothing rotates. */
typedef struct tw_rope_args {
  size_t struct_size;
  const tw_tensor* q;         /* heads>0, and rotary_dim>0 or qk_norm=1: [tokens, heads, head_dim] */
  const tw_tensor* k;         /* [tokens, kv_heads, head_dim] */
  const tw_tensor* v;         /* v_dim>0: [tokens, kv_heads, v_dim] */
  const tw_tensor* positions; /* rotary_dim>0: int32 [tokens], rows of cos_sin */
  const tw_tensor* cos_sin;   /* rotary_dim>0: [any length, rotary_dim], the cosines and then the sines */
  const tw_tensor* slots;     /* int32 [tokens]; a token with a slot of -1 is not cached */
  const tw_tensor* k_cache;   /* [pages, page, kv_heads, head_dim] */
  const tw_tensor* v_cache;   /* v_dim>0: [pages, page, kv_heads, v_dim] */
  const tw_tensor* k_scale;   /* kv_dtype=fp8: fp32 [1]; the cache holds k / scale */
  const tw_tensor* v_scale;   /* kv_dtype=fp8, v_dim>0: fp32 [1] */
  const tw_tensor* q_norm;    /* qk_norm=1, heads>0: [head_dim], the norm's weights */
  const tw_tensor* k_norm;    /* qk_norm=1: [head_dim] */
  double epsilon;             /* of the norm; zero means 1e-6 */
} tw_rope_args;

TW_API tw_status tw_rope(const tw_plan* plan, const tw_rope_args* args, void* workspace, size_t workspace_bytes,
                         void* stream);

/* The lightning indexer: the `top` keys of highest score among those up to each query's own, as attention's `indices`.
 * A key's score is its scale times the sum over the heads of weight * relu(q . k). With top=0 it writes the scores of
 * a range of keys for each query instead. */
typedef struct tw_indexer_args {
  size_t struct_size;
  const tw_tensor* q;           /* [tokens, heads, head_dim] */
  const tw_tensor* weights;     /* fp32 [tokens, heads], times the scales of an FP8 q */
  const tw_tensor* k;           /* [pages, page, head_dim] */
  const tw_tensor* k_scales;    /* dtype=fp8: fp32 [pages, page] */
  const tw_tensor* indices;     /* top>0: int32 [tokens, top], written: ascending positions, and then -1 */
  const tw_tensor* q_starts;    /* index=table: int32 [sequences + 1], each sequence's first row of q */
  const tw_tensor* kv_lens;     /* top>0: int32 [sequences], new tokens included */
  const tw_tensor* block_table; /* index=table: [sequences, any width], page ids */
  const tw_tensor* logits;      /* top=0: fp32 [tokens, any width]; only each query's range is written */
  const tw_tensor* key_starts;  /* index=none: int32 [tokens], each query's first key */
  const tw_tensor* key_ends;    /* top=0: int32 [tokens], one past each query's last key */
} tw_indexer_args;

TW_API tw_status tw_indexer(const tw_plan* plan, const tw_indexer_args* args, void* workspace, size_t workspace_bytes,
                            void* stream);

/* Makes the operands of `indexer` from its projections: a LayerNorm of k, RoPE on q and k, and FP8 quantisation. */
typedef struct tw_indexer_inputs_args {
  size_t struct_size;
  const tw_tensor* q;           /* [tokens, heads, head_dim] */
  const tw_tensor* k;           /* [tokens, head_dim] */
  const tw_tensor* weights;     /* [tokens, heads] */
  const tw_tensor* k_norm;      /* fp32 [head_dim], the norm's weights */
  const tw_tensor* k_bias;      /* fp32 [head_dim], the norm's bias */
  const tw_tensor* positions;   /* rotary_dim>0: int32 [tokens], rows of cos_sin */
  const tw_tensor* cos_sin;     /* rotary_dim>0: [any length, rotary_dim], the cosines and then the sines */
  const tw_tensor* slots;       /* int32 [tokens]; a token with a slot of -1 is not cached */
  const tw_tensor* q_out;       /* [tokens, heads, head_dim], written */
  const tw_tensor* weights_out; /* fp32 [tokens, heads], written: weights * scale * the scales of an FP8 q_out */
  const tw_tensor* k_cache;     /* [pages, page, head_dim], written */
  const tw_tensor* k_scales;    /* out_dtype=fp8: fp32 [pages, page], written */
  double epsilon;               /* of the norm; zero means 1e-6 */
  double scale;                 /* zero means 1 / sqrt(heads * head_dim) */
} tw_indexer_inputs_args;

TW_API tw_status tw_indexer_inputs(const tw_plan* plan, const tw_indexer_inputs_args* args, void* workspace,
                                   size_t workspace_bytes, void* stream);

/* The gated delta rule, over a pool of states. For each token and head, with q and k L2-normalised:
 *
 *   S *= exp(-exp(a_log) * softplus(a + dt_bias));  S += sigmoid(b) * (v - S k) k';  out = S q / sqrt(head_dim)
 *
 * A slot that one sequence stores to must be named by no other. An empty sequence touches no state. */
typedef struct tw_delta_rule_args {
  size_t struct_size;
  const tw_tensor* q;         /* [tokens, k_heads, head_dim] */
  const tw_tensor* k;         /* [tokens, k_heads, head_dim] */
  const tw_tensor* v;         /* [tokens, heads, v_dim] */
  const tw_tensor* a;         /* [tokens, heads] */
  const tw_tensor* b;         /* [tokens, heads] */
  const tw_tensor* a_log;     /* fp32 [heads] */
  const tw_tensor* dt_bias;   /* fp32 [heads] */
  const tw_tensor* states;    /* fp32 [slots, heads, v_dim, head_dim], updated */
  const tw_tensor* out;       /* [tokens, heads, v_dim] */
  const tw_tensor* q_starts;  /* int32 [sequences + 1], each sequence's first row of q */
  const tw_tensor* state_in;  /* int32 [sequences], the slot that each starts from, or -1 for zeros */
  const tw_tensor* state_out; /* int32 [sequences], the slot for each final state, or -1 for none */
} tw_delta_rule_args;

TW_API tw_status tw_delta_rule(const tw_plan* plan, const tw_delta_rule_args* args, void* workspace,
                               size_t workspace_bytes, void* stream);

/* out[t] = silu(weight[0] * x[t - width + 1] + ... + weight[width - 1] * x[t]), within each sequence. The last three
 * operands are as in `delta_rule`. */
typedef struct tw_causal_conv_args {
  size_t struct_size;
  const tw_tensor* x;      /* [tokens, channels] */
  const tw_tensor* weight; /* [width, channels] */
  const tw_tensor* states; /* [slots, width - 1, channels], updated: a sequence's last inputs, oldest first */
  const tw_tensor* out;    /* [tokens, channels] */
  const tw_tensor* q_starts;
  const tw_tensor* state_in;
  const tw_tensor* state_out;
} tw_causal_conv_args;

TW_API tw_status tw_causal_conv(const tw_plan* plan, const tw_causal_conv_args* args, void* workspace,
                                size_t workspace_bytes, void* stream);

/* out = a * transpose(b) + bias. With `act`, out = act(that) * (a * transpose(up) + up_bias), as `activation` has it.
 *
 * The comments of this struct and the next two give 16-bit and block-FP8 operands. The key `weights` names the others:
 *
 *   fp8_tensor, fp8_channel   A weight's scales end in [1, 1] or [n, 1]. a_scales ends in [m, 1], or with
 *                             activations=tensor is [1, 1].
 *   int4, mxfp4, nvfp4        A weight is what `repack` wrote for the same weights, group, zeros and dtype. Nothing has
 *                             scales but an FP8 output. With activations=fp4, the op quantises its 16-bit inputs to
 *                             the weights' MXFP4 or NVFP4. NVFP4's global scale is then a_scales, [1, 1]. */
typedef struct tw_gemm_args {
  size_t struct_size;
  const tw_tensor* a;          /* [m, k] */
  const tw_tensor* b;          /* [n, k] */
  const tw_tensor* a_scales;   /* dtype=fp8: fp32 [m, ceil(k / block)] */
  const tw_tensor* b_scales;   /* dtype=fp8: fp32 [ceil(n / block), ceil(k / block)] */
  const tw_tensor* out;        /* [m, n] */
  const tw_tensor* up;         /* with `act`: [n, k] */
  const tw_tensor* up_scales;  /* with `act` and dtype=fp8: as b_scales */
  const tw_tensor* bias;       /* bias=1: [n] */
  const tw_tensor* up_bias;    /* with `act` and bias=1: [n] */
  const tw_tensor* out_scales; /* out_dtype=fp8: fp32 [m, ceil(n / block)] */
} tw_gemm_args;

TW_API tw_status tw_gemm(const tw_plan* plan, const tw_gemm_args* args, void* workspace, size_t workspace_bytes,
                         void* stream);

/* Each row meets the b of its own expert. With layout=masked, a, out and their scales have a leading [experts]. */
typedef struct tw_grouped_gemm_args {
  size_t struct_size;
  const tw_tensor* a;           /* [rows, k] */
  const tw_tensor* b;           /* [experts, n, k] */
  const tw_tensor* a_scales;    /* dtype=fp8: fp32 [rows, ceil(k / block)] */
  const tw_tensor* b_scales;    /* dtype=fp8: fp32 [experts, ceil(n / block), ceil(k / block)] */
  const tw_tensor* out;         /* [rows, n]; rows that are not in use are left alone */
  const tw_tensor* row_experts; /* layout=contiguous: int32 [rows], -1 for a row that is not in use */
  const tw_tensor* row_counts;  /* layout=masked: int32 [experts], the rows in use */
  const tw_tensor* up;          /* with `act`: [experts, n, k] */
  const tw_tensor* up_scales;   /* with `act` and dtype=fp8: as b_scales */
  const tw_tensor* bias;        /* bias=1: [experts, n] */
  const tw_tensor* up_bias;     /* with `act` and bias=1: [experts, n] */
  const tw_tensor* out_scales;  /* out_dtype=fp8: fp32 [rows, ceil(n / block)] */
} tw_grouped_gemm_args;

TW_API tw_status tw_grouped_gemm(const tw_plan* plan, const tw_grouped_gemm_args* args, void* workspace,
                                 size_t workspace_bytes, void* stream);

/* out = the sum over a token's experts of weight * down(act(gate(x)) * up(x)). */
typedef struct tw_moe_args {
  size_t struct_size;
  const tw_tensor* x;                /* [tokens, hidden] */
  const tw_tensor* logits;           /* [tokens, experts]; not with router=given */
  const tw_tensor* gate;             /* [local_experts, inter, hidden] */
  const tw_tensor* up;               /* [local_experts, inter, hidden] */
  const tw_tensor* down;             /* [local_experts, hidden, inter] */
  const tw_tensor* gate_scales;      /* dtype=fp8: fp32 [local_experts, ceil(inter / block), ceil(hidden / block)] */
  const tw_tensor* up_scales;        /* dtype=fp8: as gate_scales */
  const tw_tensor* down_scales;      /* dtype=fp8: fp32 [local_experts, ceil(hidden / block), ceil(inter / block)] */
  const tw_tensor* expert_ids;       /* int32 [tokens, top_k]; written, or read with router=given */
  const tw_tensor* expert_weights;   /* fp32 [tokens, top_k]; likewise */
  const tw_tensor* out;              /* [tokens, hidden]; may be x */
  const tw_tensor* gate_bias;        /* bias=1: [local_experts, inter] */
  const tw_tensor* up_bias;          /* bias=1: [local_experts, inter] */
  const tw_tensor* down_bias;        /* bias=1: [local_experts, hidden] */
  const tw_tensor* x_scale;          /* activations=static, or fp4 with nvfp4: fp32 [1, 1] */
  const tw_tensor* down_input_scale; /* likewise */
} tw_moe_args;

TW_API tw_status tw_moe(const tw_plan* plan, const tw_moe_args* args, void* workspace, size_t workspace_bytes,
                        void* stream);

/* From a checkpoint's 4-bit weights to the one operand that the GEMMs take, whose bytes are the same on every device.
 * Unless experts=0, each tensor has a leading [experts]. A row has k / group groups, or one with group=0. */
typedef struct tw_repack_args {
  size_t struct_size;
  const tw_tensor* values; /* layout=rows: uint8 [n, ceil(k / 2)]; awq: int32 [k, ceil(n / 8)]; gptq and gptq_v2:
                              int32 [ceil(k / 8), n] */
  const tw_tensor* scales; /* layout=rows: [n, groups], else [groups, n]; int4: dtype; mxfp4: uint8; nvfp4: e4m3fn */
  const tw_tensor* zero_points; /* zeros=1: with layout=rows uint8 [n, groups], else int32 [groups, ceil(n / 8)] */
  const tw_tensor* row_scales;  /* weights=nvfp4: fp32 [n, 1], which multiply; a stride of 0 gives the matrix one */
  const tw_tensor* out;         /* uint8 [ceil(n / 16), panel_bytes], aligned to 16 bytes; tw_plan_shape gives it */
} tw_repack_args;

TW_API tw_status tw_repack(const tw_plan* plan, const tw_repack_args* args, void* workspace, size_t workspace_bytes,
                           void* stream);

/* To FP8, as `gemm` takes it: x is close to codes * scales. With granularity=token the scales are [m, 1], with
 * granularity=tensor [1, 1], and with granularity=static there are none. */
typedef struct tw_quantize_args {
  size_t struct_size;
  const tw_tensor* x;           /* [m, k] */
  const tw_tensor* codes;       /* FP8 [m, k] */
  const tw_tensor* scales;      /* fp32 [m, ceil(k / block)], or with weights=1 [ceil(m / block), ceil(k / block)] */
  const tw_tensor* given_scale; /* granularity=static: fp32 [1, 1], read */
} tw_quantize_args;

TW_API tw_status tw_quantize(const tw_plan* plan, const tw_quantize_args* args, void* workspace, size_t workspace_bytes,
                             void* stream);

/* From one FP8 format to the other, shaped as in `quantize`. The outputs may be the inputs' memory. */
typedef struct tw_convert_fp8_args {
  size_t struct_size;
  const tw_tensor* codes;
  const tw_tensor* scales;
  const tw_tensor* out_codes;
  const tw_tensor* out_scales;
} tw_convert_fp8_args;

TW_API tw_status tw_convert_fp8(const tw_plan* plan, const tw_convert_fp8_args* args, void* workspace,
                                size_t workspace_bytes, void* stream);

/* out = x / sqrt(mean(x^2) + epsilon) * weight. With heads=N, x, residual and out are [tokens, N, hidden]. */
typedef struct tw_rmsnorm_args {
  size_t struct_size;
  const tw_tensor* x;           /* [tokens, hidden] */
  const tw_tensor* weight;      /* [hidden] */
  const tw_tensor* residual;    /* residual=1: [tokens, hidden]; x is added to it in place, and the sum is normalised */
  const tw_tensor* out;         /* [tokens, hidden]; may be x, unless it is FP8 */
  double epsilon;               /* zero means 1e-6 */
  const tw_tensor* out_scales;  /* out_dtype=fp8: fp32 [tokens, ceil(hidden / block)], written; by token [tokens, 1] */
  const tw_tensor* given_scale; /* granularity=static: fp32 [1, 1], read in place of out_scales */
  /* scale_residual=1: fp32 [1], which multiplies the sum of x and residual */
  const tw_tensor* residual_scale;
  const tw_tensor* gate; /* gate=1: like x; its SiLU multiplies the result */
} tw_rmsnorm_args;

TW_API tw_status tw_rmsnorm(const tw_plan* plan, const tw_rmsnorm_args* args, void* workspace, size_t workspace_bytes,
                            void* stream);

/* out = act(gate) * up. */
typedef struct tw_activation_args {
  size_t struct_size;
  const tw_tensor* gate; /* [tokens, inter] */
  const tw_tensor* up;   /* [tokens, inter] */
  const tw_tensor* out;  /* [tokens, inter]; may be gate or up */
} tw_activation_args;

TW_API tw_status tw_activation(const tw_plan* plan, const tw_activation_args* args, void* workspace,
                               size_t workspace_bytes, void* stream);

/* out = x * the token's scale + y. With heads=N, x, y and out are [tokens, N, hidden]. */
typedef struct tw_scale_add_args {
  size_t struct_size;
  const tw_tensor* x;         /* [tokens, hidden] */
  const tw_tensor* scales;    /* scale=token: fp32 [tokens, 1]; scale=table: fp32 [any length, 1] */
  const tw_tensor* scale_ids; /* scale=table: int32 [tokens], rows of scales */
  const tw_tensor* y;         /* add=1: [tokens, hidden]; a stride of 0 makes it a bias */
  const tw_tensor* out;       /* [tokens, hidden]; may be x or y */
} tw_scale_add_args;

TW_API tw_status tw_scale_add(const tw_plan* plan, const tw_scale_add_args* args, void* workspace,
                              size_t workspace_bytes, void* stream);

/* logits = cap * tanh(logits / cap), in place. */
typedef struct tw_softcap_args {
  size_t struct_size;
  const tw_tensor* logits; /* [rows, vocab] */
  double cap;              /* zero means no cap */
} tw_softcap_args;

TW_API tw_status tw_softcap(const tw_plan* plan, const tw_softcap_args* args, void* workspace, size_t workspace_bytes,
                            void* stream);

/* Chooses each token's experts and their weights, as `moe` takes them with router=given. */
typedef struct tw_route_args {
  size_t struct_size;
  const tw_tensor* logits;         /* [tokens, experts] */
  const tw_tensor* bias;           /* bias=1: fp32 [experts]; it changes the choice, and not the weights */
  const tw_tensor* expert_ids;     /* int32 [tokens, top_k], written */
  const tw_tensor* expert_weights; /* fp32 [tokens, top_k], written */
  double scale;                    /* of every weight; zero means 1 */
  const tw_tensor* expert_scales;  /* expert_scales=1: fp32 [experts], each of which multiplies its expert's weights */
} tw_route_args;

TW_API tw_status tw_route(const tw_plan* plan, const tw_route_args* args, void* workspace, size_t workspace_bytes,
                          void* stream);

/* Gathers rows of a table. */
typedef struct tw_embedding_args {
  size_t struct_size;
  const tw_tensor* ids;         /* int32 [tokens], rows of the table */
  const tw_tensor* table;       /* [any length, hidden] */
  const tw_tensor* out;         /* [tokens, hidden] */
  const tw_tensor* table_scale; /* with an FP8 table_dtype: fp32 [1], which multiplies the table's values */
} tw_embedding_args;

TW_API tw_status tw_embedding(const tw_plan* plan, const tw_embedding_args* args, void* workspace,
                              size_t workspace_bytes, void* stream);

/* Draws a token from each row. In order: biases, the repetition penalty, the presence and frequency penalties,
 * temperature, top-k, top-p and min-p. With draw=0 it reads `tokens` and scores them, and takes no setting of a draw.
 */
typedef struct tw_sample_args {
  size_t struct_size;
  const tw_tensor* logits;       /* [rows, vocab] */
  const tw_tensor* temperatures; /* fp32 [rows]; 0 is greedy */
  const tw_tensor* top_k;        /* int32 [rows]; 0 keeps all */
  const tw_tensor* top_p;        /* fp32 [rows]; 1 keeps all */
  const tw_tensor* seeds;        /* int64 [rows] */
  const tw_tensor* positions;    /* int32 [rows]; a draw's randomness depends on its seed and position alone */
  const tw_tensor* tokens;       /* int32 [rows], written */
  const tw_tensor* logprobs;     /* fp32 [rows], written: the token's log-softmax of the logits as given */
  const tw_tensor* min_p;        /* min_p=1: fp32 [rows]; 0 keeps all */
  const tw_tensor* penalties;    /* penalties=1: fp32 [rows, 3]: repetition, presence and frequency */
  const tw_tensor* slots;        /* penalties=1: int32 [rows]; its own row of the next two, or -1 for none */
  const tw_tensor* biases;       /* penalties=1: fp32 [any length, vocab] */
  const tw_tensor* counts; /* penalties=1: int32 [the same, vocab], updated: times drawn; -1 if only in the prompt */
  const tw_tensor* top_counts;   /* top=N: int32 [rows]; how many of the likeliest tokens to list */
  const tw_tensor* top_tokens;   /* top=N: int32 [rows, N], written: the best first, then -1 */
  const tw_tensor* top_logprobs; /* top=N: fp32 [rows, N], written */
  const tw_tensor* masks;        /* mask=1: int32 [rows, ceil(vocab / 32)]; bit i of word j allows token 32 j + i */
} tw_sample_args;

TW_API tw_status tw_sample(const tw_plan* plan, const tw_sample_args* args, void* workspace, size_t workspace_bytes,
                           void* stream);

/* Any op, by name
 *
 * These serve bindings, and ops that have no function above. */

/* Null past the last. */
TW_API const char* tw_op_name(size_t index);

typedef int32_t tw_parameter_kind;
enum {
  TW_INPUT = 1,
  TW_OUTPUT = 2,
  TW_UPDATED = 3, /* read and written */
  TW_SCALAR = 4,
  TW_SIZE = 5, /* varies from launch to launch; the first one picks the bucket */
  TW_KEY = 6   /* of the problem line */
};

/* The library owns it. A string that doesn't apply is "". An operand may have several forms, each a parameter of its
 * own: a problem has the first whose condition holds, or else no such operand. */
typedef struct tw_parameter {
  size_t struct_size;
  tw_parameter_kind kind;
  int32_t position; /* of an operand or a scalar, in an array of tw_arg */
  const char* name;
  const char* type;      /* an operand's dtype, or the key that gives it; a key's "integer", "real", "list" or "word" */
  const char* shape;     /* like "sequences+1" or "tokens heads*v_dim/block"; left to right, and / rounds up */
  const char* condition; /* like "dtype=fp8 v_dim!=0"; fp8 is either format, packed is any `weights` that `repack`
                            takes, and the key op is the op's name */
  const char* fallback;  /* a key's default, or "=other" if it follows another; what a scalar's zero means */
  const char* choices;   /* a key's only values, between spaces */
  const char* other_fallbacks; /* where another key changes a key's default: like "weights=int4:bf16", between spaces */
} tw_parameter;

/* Null past the last, and for an unknown op. */
TW_API const tw_parameter* tw_op_parameter(const char* op, size_t index);

/* A call's arguments are an array of these. The first holds the array's size in bytes, and each operand and scalar lies
 * at its position. The structs above have the same layout, so a pointer to one may be cast. */
typedef union tw_arg {
  size_t struct_size;
  const tw_tensor* tensor;
  double scalar;
} tw_arg;

TW_API tw_status tw_launch(const tw_plan* plan, const tw_arg* args, void* workspace, size_t workspace_bytes,
                           void* stream);

typedef struct tw_derived {
  size_t struct_size;
  const char* problem;             /* for tw_prepare */
  const char* keys;                /* "name=value,...": all that a plan fixes, defaults included */
  const char* sizes;               /* likewise, the sizes that may vary */
  size_t positions;                /* the length of the next two, which are null where the problem has no operand */
  const tw_tensor* const* tensors; /* an output that the call left out has the layout to allocate, and null data */
  const tw_parameter* const* forms;
} tw_derived;

/* The problem of a call, from its tensors' dtypes, shapes, strides and addresses. Outputs may be left out. `settings`,
 * such as "block=64,m=128" or null, gives the keys that no tensor does, and bounds for sizes that may vary. */
TW_API tw_status tw_derive(const tw_device* device, const char* op, const char* settings, const tw_arg* args,
                           const tw_derived** derived);
/* Null is ignored. */
TW_API void tw_derived_destroy(const tw_derived* derived);

/* Writes just the layout keys that `settings` leaves out, like "align=4,out_dtype=fp32". Any tensor may be absent. */
TW_API tw_status tw_derive_layout(const char* op, const char* settings, const tw_arg* args, char* keys, size_t size);

#ifdef __cplusplus
}
#endif

#endif /* TILEWRIGHT_TILEWRIGHT_H */
