#include "ops/attention/attention_op.h"

#include <algorithm>
#include <utility>

#include "ops/attention/inputs.h"
#include "ops/attention/operands.h"
#include "ops/attention/reference.h"
#include "ops/attention/shape.h"
#include "ops/common/quantized_output.h"
#include "ops/common/ragged_batch.h"
#include "plan/known_keys.h"
#include "support/arithmetic.h"

namespace tilewright::attention {
namespace {

constexpr int64_t kSmallestHead = 8;
constexpr int64_t kLargestHead = 576;
constexpr int64_t kMaxHeads = 4096;
// Kernels split a slot into its page and its position in 32 bits.
constexpr int64_t kMaxSlots = int64_t{1} << 31;
constexpr double kSmallestSoftcap = 1e-3;

std::vector<KeySpec> keys_with(KeySpec query_lengths) {
  return {size_key("heads", 1, {}, kMaxHeads),
          size_key("kv_heads", 1, {}, kMaxHeads),
          size_key("head_dim", kSmallestHead, {}, kLargestHead),
          size_key("v_dim", kSmallestHead, "=head_dim", kLargestHead),
          flag_key("v_in_k"),
          size_key("page", 1, "16"),
          word_key("dtype", "bf16", {"bf16", "fp16"}),
          word_key("kv_dtype", "=dtype", {"bf16", "fp16", "fp8", "e4m3fn", "e4m3fnuz"}),
          word_key("out_dtype", "=dtype", {"bf16", "fp16", "fp32", "fp8", "e4m3fn", "e4m3fnuz"}),
          block_key(),
          scales_key(),
          pow2_key(),
          size_key("window", 0, "0"),
          size_key("window_right", 0, "0"),
          size_key("chunk", 0, "0"),
          size_key("top", 0, "0"),
          {.name = "softcap", .kind = KeyKind::real, .fallback = "0"},
          flag_key("sinks"),
          flag_key("alibi"),
          flag_key("batched_alibi"),
          flag_key("causal", "1"),
          flag_key("prefix"),
          flag_key("overhang"),
          flag_key("mask"),
          flag_key("ragged_mask"),
          flag_key("new_keys"),
          flag_key("lse"),
          word_key("index", "table", {"table", "slots", "packed", "batched", "dense"}),
          word_key("index_dtype", "int32", {"int32", "int64"}),
          align_key(),
          flag_key("deterministic"),
          std::move(query_lengths),
          list_key("kv_lens")};
}

void validate_sparse(const Problem& problem, const Shape& shape) {
  // Kernels pad each token's heads to whole tiles, of up to this many rows.
  constexpr int kLargestTile = 256;
  if (shape.alibi) problem.refuse("top with alibi=1 is not supported", ErrorKind::unsupported);
  if (const int64_t limit = kLargestSize / shape.token_rows(kLargestTile); shape.tokens() > limit) {
    problem.refuse(fmt::format("{} tokens are too many with top; the limit is {}", shape.tokens(), limit));
  }
}

void validate_masks(const Problem& problem, const Shape& shape) {
  const auto refuse_if = [&](bool condition, std::string_view what) {
    if (condition) problem.refuse(fmt::format("{} is not supported", what), ErrorKind::unsupported);
  };
  const bool causal = problem.flag("causal"), has_right = problem.integer("window_right") != 0;
  if (causal && has_right) problem.refuse("window_right needs causal=0");
  if (shape.ragged_mask && !shape.token_mask) problem.refuse("ragged_mask=1 needs mask=1");
  if (problem.flag("batched_alibi") && !shape.alibi) problem.refuse("batched_alibi=1 needs alibi=1");
  // A window limits only the past, and other libraries' limits both sides. With a prefix there is no other side.
  if (shape.window != 0 && !causal && !has_right && !shape.prefix) {
    problem.refuse("a window with causal=0 is not supported without window_right, which limits the later keys",
                   ErrorKind::unsupported);
  }
  refuse_if(shape.token_mask && shape.is_sparse(), "mask=1 with top");
  refuse_if(shape.token_mask && shape.prefix, "mask=1 with prefix=1");
  refuse_if(shape.overhang && shape.chunk != 0, "overhang=1 with chunk");
}

void validate_new_keys(const Problem& problem, const Shape& shape) {
  if (shape.has_slots() && shape.kv_dtype == shape.dtype && !shape.is_decode() && !shape.prefix && !shape.is_sparse())
    return;
  problem.refuse("new_keys=1 is supported only by attention, with index=slots, a 16-bit cache, and no prefix or top",
                 ErrorKind::unsupported);
}

void validate_dense(const Problem& problem, const Shape& shape) {
  for (const auto& [name, lengths] : {std::pair{"q_lens", &shape.q_lens}, {"kv_lens", &shape.kv_lens}}) {
    if (std::ranges::min(*lengths) != std::ranges::max(*lengths)) {
      problem.refuse(fmt::format("with index=dense, all of {} must be equal", name));
    }
  }
}

// The mean number of keys that a sequence's queries see, from a sample of them.
double mean_visible_keys(const Shape& shape, int q_len, int kv_len) {
  const tw::attention::Mask mask = shape.mask();
  const int samples = std::min(q_len, 1024);
  double total = 0;
  for (int i = 0; i < samples; ++i) {
    const int position = mask.first_position(q_len, kv_len) + static_cast<int>((i + 0.5) * q_len / samples);
    total +=
        static_cast<double>(shape.chosen_of(std::max(mask.end_key(position, kv_len) - mask.first_key(position), 0)));
  }
  return total / samples;
}

}  // namespace

AttentionOp::AttentionOp(std::string_view name, KeySpec query_lengths, std::vector<const Kernel*> kernels)
    : Op({name, keys_with(std::move(query_lengths))}, attention::declaration(), std::move(kernels)) {}

void AttentionOp::validate(const Problem& problem) const {
  const Shape shape(problem, Target{});
  if (shape.heads % shape.kv_heads != 0) {
    problem.refuse(fmt::format("heads is {}, which is not a multiple of kv_heads, {}", shape.heads, shape.kv_heads));
  }
  if (shape.v_in_k && shape.v_dim > shape.head_dim) {
    problem.refuse(fmt::format("with v_in_k, v_dim ({}) cannot exceed head_dim ({})", shape.v_dim, shape.head_dim));
  }
  if (shape.kv_dtype != shape.dtype && !is_fp8(shape.kv_dtype)) {
    problem.refuse(
        fmt::format("kv_dtype is {}; expected FP8 or dtype, {}", name_of(shape.kv_dtype), name_of(shape.dtype)));
  }
  if (const double softcap = problem.real("softcap"); softcap != 0 && softcap < kSmallestSoftcap) {
    problem.refuse(fmt::format("softcap is {}; expected 0, or at least {}", softcap, kSmallestSoftcap));
  }
  validate_masks(problem, shape);
  if (shape.new_keys) validate_new_keys(problem, shape);
  if (shape.index == KeyIndex::dense) validate_dense(problem, shape);
  if (shape.is_sparse()) validate_sparse(problem, shape);
  if (shape.q_lens.size() != shape.kv_lens.size()) {
    problem.refuse(fmt::format("q_lens has {} sequences but kv_lens has {}", shape.q_lens.size(), shape.sequences()));
  }
  for (int64_t i = 0; i < shape.sequences() && !shape.prefix && !shape.overhang; ++i) {
    refuse_missing_keys(problem, i, shape.q_lens[i], shape.kv_lens[i]);
  }
  if (shape.tokens() * shape.heads > kLargestSize) {
    problem.refuse(fmt::format("{} tokens of {} heads are too many; the limit on their product is {}", shape.tokens(),
                               shape.heads, kLargestSize));
  }
}

int AttentionOp::alignment(const Problem& problem, const Target& target) const { return Shape(problem, target).align; }

int64_t AttentionOp::extent(const Problem& problem, std::string_view name) const {
  if (name == "tokens") return Shape(problem, Target{}).tokens();
  if (name == "sequences") return std::ssize(problem.list("kv_lens"));
  if (name == "pages" && problem.word("index") == "slots" && !problem.flag("new_keys")) {
    return std::min(kMaxSlots / problem.integer("page"), kLargestSize);
  }
  return Op::extent(problem, name);
}

void AttentionOp::derive_keys(KnownKeys& keys) const {
  const bool has_q_lens = key("q_lens") != nullptr;
  if (has_q_lens && keys.text("index") == "dense") {
    const int64_t sequences = std::max<int64_t>(keys.integer("sequences"), 1);
    keys.learn_list("q_lens", {{sequences, ceil_div(keys.integer("tokens"), sequences)}});
  }
  derive_lengths(keys, keys.text("index") == "table" ? keys.integer("page") : 1, has_q_lens);
}

Problem AttentionOp::resized(const Problem& problem, int64_t size) const {
  Shape shape(problem, Target{});
  keep_first_tokens(size, shape.q_lens, shape.kv_lens);
  if (shape.index == KeyIndex::dense) std::ranges::fill(shape.q_lens, shape.q_lens.front());
  const Problem fewer = problem.with("kv_lens", shape.kv_lens);
  return shape.is_decode() ? fewer : fewer.with("q_lens", shape.q_lens);
}

LookupKey AttentionOp::lookup_key(const Problem& problem, const Target& target) const {
  const Shape shape(problem, target);
  const int64_t reach =
      std::min({shape.chosen_of(shape.longest_kv()),
                shape.window == 0 ? kLargestSize : int64_t{shape.window} + (shape.prefix ? 0 : shape.later_keys),
                shape.chunk == 0 ? kLargestSize : shape.chunk});
  return {fmt::format("{} {} {} {}/{} v_in_k={} slots={} align={}{}", name_of(shape.dtype), name_of(shape.kv_dtype),
                      name_of(shape.out_dtype), shape.head_dim, shape.v_dim, shape.v_in_k, shape.has_slots(),
                      shape.align, shape.is_sparse() ? " sparse" : ""),
          {{shape.group(), 2},
           {shape.kv_heads, 0.5},
           {next_power_of_two(shape.tokens()), 1},
           {next_power_of_two(shape.longest_query()), 1},
           {next_power_of_two(reach), 0.5},
           {shape.page, 0.25},
           // No tile of a prefix is masked or skipped, so it may want a config of its own.
           {shape.mask().prefix ? 2 : 1, 0.25}}};
}

Work AttentionOp::work(const Problem& problem, const Target& target) const {
  const Shape shape(problem, target);
  double scores = 0;
  double keys = 0;
  for (size_t i = 0; i < shape.q_lens.size(); ++i) {
    const auto q_len = static_cast<int>(shape.q_lens[i]);
    const auto kv_len = static_cast<int>(shape.kv_lens[i]);
    if (q_len == 0 || kv_len == 0) continue;
    const double own_scores = q_len * mean_visible_keys(shape, q_len, kv_len);
    const double seen = kv_len - shape.mask().first_seen(q_len, kv_len);
    scores += own_scores;
    keys += shape.is_sparse() ? std::min(seen, own_scores) : seen;
  }
  const double key_bytes = static_cast<double>(shape.kv_heads) * shape.key_bytes();
  const double list_bytes = static_cast<double>(shape.top) * size_of(DType::int32);
  const double row_bytes = shape.head_dim * size_of(shape.dtype) + shape.v_dim * size_of(shape.out_dtype);
  // A sparse kernel gathers each query's keys for it alone, though memory need give a key only once.
  return {2 * scores * shape.heads * (shape.head_dim + shape.v_dim),
          keys * key_bytes + shape.tokens() * (shape.heads * row_bytes + list_bytes), shape.dtype,
          shape.v_in_k ? std::vector<int>{kK} : std::vector<int>{kK, kV},
          (shape.is_sparse() ? scores : keys) * key_bytes};
}

TestCase AttentionOp::make_case(const Problem& problem, const Target& target, uint64_t seed) const {
  return make_inputs(Shape(problem, target), signature(problem, target), seed);
}

Verdict AttentionOp::verify(const Problem& problem, const TestCase& before, const TestCase& after,
                            Coverage coverage) const {
  return compare_with_reference(Shape(problem, Target{}), before, after, coverage);
}

}  // namespace tilewright::attention
