// Random problems under random valid configs. TILEWRIGHT_TEST_SEED draws others.

#include <gtest/gtest.h>

#include <functional>
#include <utility>

#include "plan/weight_formats.h"
#include "support/arithmetic.h"
#include "support/environment.h"
#include "support/strings.h"
#include "tests/ops/on_device.h"
#include "tests/support/environment.h"

namespace tilewright {
namespace {

// Compiling costs far more than running, so each draw of what is compiled in serves several draws of the rest.
struct Family {
  std::string compiled_in;
  std::function<std::string()> draw_rest;
};

class Drawer {
 public:
  explicit Drawer(uint64_t seed) : random_(seed) {}

  Family family(std::string_view op) {
    if (op == "attention" || op == "decode") return attention(op);
    if (op == "sparse") return attention(one_of({"attention", "decode"}), true);
    if (op == "delta_rule") return delta_rule();
    if (op == "indexer") return indexer();
    const std::string dtype = one_of({"fp8", "e4m3fn", "e4m3fnuz", "bf16", "fp16"});
    const int element = dtype.ends_with("16") ? 2 : 1;
    const int align = chance(3) ? element << between(0, 3) : 16;
    const int step = align / element;
    std::string fixed = fmt::format("{}:dtype={},align={},block={}", op, dtype, align, 32 << between(0, 2));
    return with_epilogue(op, fixed, step);
  }

  // K is a multiple of `step`.
  Family with_epilogue(std::string_view op, std::string fixed, int step) {
    if (chance(4)) fixed += ",pow2=1";
    if (chance(2)) fixed += ",act=" + one_of({"silu", "gelu", "gelu_tanh", "swiglu_oai"});
    if (chance(2)) fixed += ",bias=1,bias_dtype=" + one_of({"auto", "bf16", "fp16", "fp32"});
    if (op == "moe") return {fixed, [this, step] { return moe_sizes(step); }};
    fixed +=
        ",out_dtype=" + (chance(3) ? one_of({"fp8", "e4m3fn", "e4m3fnuz"}) : one_of({"auto", "auto", "fp16", "fp32"}));
    if (op == "grouped_gemm") fixed += ",layout=" + one_of({"contiguous", "masked"});
    return {fixed, [this, step, grouped = op == "grouped_gemm"] {
              const std::string rows = grouped ? "rows=" + list(between(1, 6), 70) : fmt::format("m={}", size(200));
              return fmt::format("{},n={},k={},scales={}", rows, 4 + size(200),
                                 step * between(1, std::max(500 / step, 3)), one_of({"row", "column"}));
            }};
  }

  // With weights of a named format.
  Family family_in(std::string_view op, const WeightFormat& weights) {
    std::string fixed = fmt::format("{}:weights={}", op, weights.name);
    int step = weights.format.group;
    if (weights.takes_group) {
      step = std::stoi(one_of({"0", "16", "32", "48", "64", "128", "256"}));
      fixed += fmt::format(",group={},zeros={:d}", step, chance(2));
    }
    const bool packed = weights.format.is_packed();
    const int element = packed ? 2 : 1;
    const int align = chance(4) ? element << between(0, 2) : 16;
    if (step == 0) step = align / element;
    fixed += fmt::format(",align={},dtype={}", align,
                         packed ? one_of({"bf16", "fp16"}) : one_of({"fp8", "e4m3fn", "e4m3fnuz"}));
    if (!packed)
      fixed += ",activations=" + (op == "moe" ? one_of({"token", "tensor", "static"}) : one_of({"token", "tensor"}));
    return with_epilogue(op, fixed, step);
  }

  // Attention with these keys compiled in.
  Family attention_with(std::string fixed) {
    // The group is compiled in only through the defaults of decode_apart.
    const int group = between(1, chance(4) ? 40 : 8);
    const bool decode = fixed.starts_with("decode");
    return {std::move(fixed), [this, group, decode] { return attention_sizes(group, decode); }};
  }

  // Unpaged keys, and the masks that `attention_sizes` lacks.
  Family masked_attention() {
    const bool decode = chance(3), mask = chance(2);
    const std::string index = one_of({"table", "slots", "packed", "packed", "batched", "batched"});
    const std::string fixed =
        fmt::format("{}:head_dim={},index={},mask={:d},kv_dtype={},alibi=1", decode ? "decode" : "attention",
                    8 * between(2, 24), index, mask, one_of({"bf16", "bf16", "e4m3fn"}));
    const bool has_new_keys = !decode && index == "slots" && fixed.find("e4m3fn") == std::string::npos;
    return {has_new_keys ? fixed + ",new_keys=1" : fixed, [this, decode, mask, group = between(1, 8)] {
              const int q_len = between(1, 6), sequences = between(1, 4), right = chance(3) ? 0 : 1 + size(100);
              return fmt::format(
                  "heads={},kv_heads=2,overhang=1,causal={:d},window={},window_right={},ragged_mask={:d},"
                  "batched_alibi={:d},lse=1,{},kv_lens={}",
                  2 * group, right == 0, chance(2) ? size(200) : 0, right, mask && chance(2), chance(2),
                  decode ? fmt::format("q_len={}", q_len) : "q_lens=" + list(sequences, 1 + 150 / group),
                  list(sequences, chance(3) ? 20 : 700));
            }};
  }

  Config valid_config(const Problem& problem, const DeviceInfo& device) {
    const auto& kernels = op_of(problem).kernels();
    for (;;) {
      const Kernel& kernel = *kernels[random_.below(std::ssize(kernels))];
      // Most of a matrix kernel's space is invalid, and drawing the kernel again would favour the portable one.
      for (int attempt = 0; attempt < 200 && device.target.supports(kernel.tier()) && kernel.is_for(problem);
           ++attempt) {
        Config config{std::string(kernel.name())};
        for (const ParameterSpec& spec : kernel.parameters()) {
          config.params[std::string(spec.name)] = spec.values[random_.below(std::ssize(spec.values))];
        }
        if (!why_invalid(kernel, problem, config.params, device)) return config;
      }
    }
  }

 private:
  int between(int min, int max) { return min + static_cast<int>(random_.below(max - min + 1)); }
  bool chance(int one_in) { return random_.below(one_in) == 0; }
  std::string one_of(std::initializer_list<const char*> words) {
    return words.begin()[random_.below(std::ssize(words))];
  }

  // Small sizes, and those beside a power of two, come up often.
  int size(int max) {
    if (chance(3)) return std::min(max, (1 << between(0, 8)) + between(-1, 1));
    return between(0, chance(2) ? max : std::min(max, 9));
  }

  std::string list(int count, int max) {
    std::vector<std::string> items(count);
    for (std::string& item : items) item = std::to_string(size(max));
    return join(items, "/");
  }

  std::string moe_sizes(int step) {
    const int experts = between(1, 12);
    const int local = between(1, experts);
    return fmt::format(
        "tokens={},experts={},top_k={},local_experts={},first_expert={},hidden={},inter={},router={},renormalize={}",
        chance(12) ? between(257, 300) : size(40), experts, between(1, std::min(experts, 4)), local,
        between(0, experts - local), round_up(between(16, 216), step), round_up(between(16, 166), step),
        one_of({"softmax", "sigmoid", "given"}), between(0, 1));
  }

  Family attention(std::string_view op, bool sparse = false) {
    const int head_dim = 8 * between(2, chance(2) ? 32 : 12);
    std::string fixed = chance(8) ? fmt::format("{}:head_dim=576,v_dim=512,v_in_k=1", op)
                                  : fmt::format("{}:head_dim={},v_dim={},v_in_k={:d}", op, head_dim,
                                                chance(3) ? 8 * between(2, head_dim / 8) : head_dim, chance(6));
    fixed += fmt::format(",dtype={},index={},index_dtype={},alibi={:d},softcap={},align={}", one_of({"bf16", "fp16"}),
                         one_of({"table", "slots"}), one_of({"int32", "int64"}), !sparse && chance(4),
                         one_of({"0", "0", "5", "50"}), chance(5) ? 1 << between(0, 3) : 0);
    if (chance(3)) fixed += ",kv_dtype=" + one_of({"e4m3fn", "e4m3fnuz"});
    if (chance(3)) {
      fixed += fmt::format(",pow2={:d},out_dtype={},block={},scales={}", chance(3), one_of({"e4m3fn", "e4m3fnuz"}),
                           one_of({"32", "64", "128"}), one_of({"row", "column"}));
    } else if (chance(4)) {
      fixed += ",out_dtype=fp32";
    }
    if (sparse) fixed += fmt::format(",top={}", 1 + size(200));
    return attention_with(fixed);
  }

  Family delta_rule() {
    const int step = chance(4) ? 1 : 8;
    return {fmt::format("delta_rule:head_dim={},v_dim={},dtype={},align={}", step * between(8 / step, 160 / step),
                        step * between(8 / step, 160 / step), one_of({"bf16", "fp16"}), chance(5) ? 2 : 0),
            [this] {
              const int k_heads = between(1, 3);
              return fmt::format("k_heads={},heads={},q_lens={}", k_heads, k_heads * between(1, 3),
                                 list(between(1, 4), chance(3) ? 1 : 150));
            }};
  }

  Family indexer() {
    return {fmt::format("indexer:heads={},head_dim={},dtype={},index_dtype={}", 1 + size(70),
                        chance(4) ? between(1, 200) : 16 * between(1, 12),
                        one_of({"e4m3fn", "e4m3fnuz", "bf16", "fp16"}), one_of({"int32", "int64"})),
            [this] {
              const auto [q_lens, kv_lens] = lengths([this] { return size(30); });
              return fmt::format("top={},page={},q_lens={},kv_lens={}", 1 + size(200), 1 + size(100), q_lens, kv_lens);
            }};
  }

  // The lists of a batch's queries and keys. Some of its sequences are padding.
  std::pair<std::string, std::string> lengths(const std::function<int()>& draw_queries) {
    std::vector<std::string> q_lens(between(1, 4)), kv_lens;
    for (std::string& text : q_lens) {
      const int queries = draw_queries();
      text = std::to_string(queries);
      kv_lens.push_back(std::to_string(chance(8) ? 0 : queries + size(330)));
    }
    return {join(q_lens, "/"), join(kv_lens, "/")};
  }

  std::string attention_sizes(int group, bool decode) {
    const int q_len = chance(3) ? between(2, 4) : 1;
    const auto [q_lens, kv_lens] = lengths([&] { return decode ? q_len : size(1 + 120 / group); });
    const int kv_heads = between(1, 2);
    const bool causal = !chance(4);
    return fmt::format("heads={},kv_heads={},page={},window={},chunk={},causal={:d},sinks={:d},lse={:d},{},kv_lens={}",
                       group * kv_heads, kv_heads, 1 + size(100), causal && chance(3) ? size(200) : 0,
                       chance(4) ? size(200) : 0, causal, chance(3), chance(2),
                       decode ? fmt::format("q_len={}", q_len) : "q_lens=" + q_lens, kv_lens);
  }

  Random random_;
};

Drawer drawer_named(const std::string& name) {
  const std::string seeded = name + environment_variable("TILEWRIGHT_TEST_SEED").value_or("");
  return Drawer(std::stoull(hash_text(seeded).substr(0, 16), nullptr, 16));
}

// The config is one of a kernel whose name ends in `kernel`.
void check_family(Drawer& drawer, const Family& family, Runtime& runtime, const std::string& device,
                  std::string_view kernel = "") {
  const int problems = test::long_mode() ? 12 : 4;
  std::optional<Config> config;
  for (int seed = 0; seed < problems; ++seed) {
    const Problem problem = parse_problem(family.compiled_in + "," + family.draw_rest());
    if (device == "cpu") config.reset();
    while (!config || !config->kernel.ends_with(kernel)) config = drawer.valid_config(problem, runtime.info());
    SCOPED_TRACE(fmt::format("tilewright check {} --device {} --config {} --seed {}", problem.line(), device,
                             config->text(), seed));
    const PlanOptions options{.config = config, .largest_bucket_only = true, .self_check = seed == 0};
    EXPECT_NO_THROW(EXPECT_EQ(check_plan(prepare(runtime, problem, options), seed).failure, ""));
  }
}

// The draws below seldom reach these on this one tier: consumers that take turns, and each way of copying keys.
TEST(RandomHopperAttention, MatchesTheReference) {
  const std::string device = "emu:sm_90a";
  std::vector<std::string> families{"decode:head_dim=336,v_dim=320,v_in_k=1,kv_dtype=e4m3fn,index=slots"};
  if (test::long_mode()) {
    families.insert(families.end(), {"attention:head_dim=576,v_dim=512,v_in_k=1",
                                     "attention:head_dim=64,v_dim=272,index=slots,index_dtype=int64,alibi=1",
                                     "attention:head_dim=192,v_dim=128,kv_dtype=e4m3fnuz,dtype=fp16",
                                     "decode:head_dim=56,v_dim=40,v_in_k=1,kv_dtype=e4m3fn,align=8",
                                     "attention:head_dim=576,v_dim=512,v_in_k=1,top=70"});
  }
  Drawer drawer = drawer_named("hopper attention");
  Runtime runtime(device);
  for (const std::string& fixed : families)
    check_family(drawer, drawer.attention_with(fixed), runtime, device, "_hopper");
}

using Where = std::tuple<std::string, std::string>;
class RandomProblems : public testing::TestWithParam<Where> {};

TEST_P(RandomProblems, MatchTheReference) {
  const auto& [device, op] = GetParam();
  // In long mode, 7 devices make 2,604 problems. These three kinds get fewer, to save compiling.
  const bool gets_fewer = op == "sparse" || op == "delta_rule" || op == "indexer";
  const int long_families = gets_fewer ? 2 : 5;
  const int families = test::long_mode() ? long_families : 1;
  Drawer drawer = drawer_named(device + op);
  Runtime runtime(device);
  for (int i = 0; i < families; ++i) check_family(drawer, drawer.family(op), runtime, device);
}

std::string name_of_place(const testing::TestParamInfo<Where>& info) {
  std::string name = std::get<0>(info.param) + "_" + std::get<1>(info.param);
  std::ranges::replace(name, ':', '_');
  return name;
}

std::vector<std::string> devices() {
  return {"cpu",        "emu:sm_80",  "emu:sm_89",   "emu:sm_90a",  "emu:gfx90a",
          "emu:gfx942", "emu:gfx950", "emu:gfx1030", "emu:gfx1100", "emu:gfx1201"};
}

INSTANTIATE_TEST_SUITE_P(, RandomProblems,
                         testing::Combine(testing::ValuesIn(devices()),
                                          testing::Values("attention", "decode", "gemm", "grouped_gemm", "moe",
                                                          "sparse", "delta_rule", "indexer")),
                         name_of_place);

class RandomMasks : public testing::TestWithParam<Where> {};

TEST_P(RandomMasks, MatchTheReference) {
  const std::string& device = std::get<0>(GetParam());
  Drawer drawer = drawer_named("masks" + device);
  Runtime runtime(device);
  const int families = device == "cpu" ? 20 : test::long_mode() ? 3 : 1;
  for (int i = 0; i < families; ++i) check_family(drawer, drawer.masked_attention(), runtime, device);
}

INSTANTIATE_TEST_SUITE_P(, RandomMasks, testing::Combine(testing::ValuesIn(devices()), testing::Values("attention")),
                         name_of_place);

class RandomFormats : public testing::TestWithParam<Where> {};

// Long mode takes every format. Otherwise they take turns, so that each op still meets each of them.
TEST_P(RandomFormats, MatchTheReference) {
  const auto& [device, op] = GetParam();
  const std::vector<std::string> all = devices();
  const size_t turn = (std::ranges::find(all, device) - all.begin() + op.size()) % kWeightFormats.size();
  Drawer drawer = drawer_named("formats" + device + op);
  Runtime runtime(device);
  for (size_t i = 0; i < kWeightFormats.size(); ++i) {
    if (i != turn && !test::long_mode() && device != "cpu") continue;
    check_family(drawer, drawer.family_in(op, kWeightFormats[i]), runtime, device);
  }
}

INSTANTIATE_TEST_SUITE_P(, RandomFormats,
                         testing::Combine(testing::ValuesIn(devices()), testing::Values("gemm", "grouped_gemm", "moe")),
                         name_of_place);

}  // namespace
}  // namespace tilewright
