#include "tools/cli/options/flag_table.h"

#include <algorithm>
#include <utility>

#include "support/strings.h"

namespace tilewright::cli {
namespace {

constexpr std::string_view kAnyValue = "*";

constexpr PastedFlag accepted(Takes takes, std::string_view names) { return {names, takes, kAnyValue, ""}; }
constexpr PastedFlag refused(Takes takes, std::string_view names, std::string_view reason) {
  return {names, takes, "", reason};
}
constexpr PastedFlag accepted_as(std::string_view values, std::string_view names, std::string_view reason) {
  return {names, Takes::value, values, reason};
}

constexpr std::pair<std::string_view, std::string_view> kSpellings[] = {
    {"-tp", "--tp"},
    {"--tensor-parallel", "--tp"},
    {"-dp", "--dp"},
    {"--data-parallel", "--dp"},
    {"-ep", "--enable-expert-parallel"},
    {"-pp", "--pipeline-parallel-size"},
    {"-dcp", "--decode-context-parallel-size"},
    {"-q", "--quantization"},
    {"-cc", "--compilation-config"},
    {"-ac", "--attention-config"},
    {"-sc", "--speculative-config"},
    {"--random-seed", "--seed"},
};

constexpr std::string_view kTextOnly = "the server takes only text, and reads no image, audio or video";
constexpr std::string_view kNoPython = "no Python code runs here";
constexpr std::string_view kMpiJoinsMachines =
    "mpirun or srun joins machines here; have it start this command once for each rank, without --nnodes, --node-rank "
    "and --dist-init-addr";
constexpr std::string_view kNoTls = "the server has no TLS, so its traffic would be in the clear; put a proxy in front";
constexpr std::string_view kOnlyGenerates = "the engine only generates text, and has no embeddings or scores";
constexpr std::string_view kNoAdapters = "LoRA is not supported; merge the adapter into the checkpoint";

// The first row that has a flag decides.
constexpr PastedFlag kFlags[] = {
    // Those of `serve`, in the commands that start no server.
    accepted(Takes::value,
             "--host --port --api-key --max-queued-requests --max-body-bytes --max-answer-bytes --idle-timeout "
             "--allowed-origins --allowed-hosts --seed --sampling-defaults --generation-config "
             "--override-generation-config --chat-template --default-chat-template-kwargs --tool-call-parser "
             "--reasoning-parser"),
    accepted(Takes::values, "--served-model-name"),
    accepted(Takes::nothing, "--enable-auto-tool-choice"),

    // What is always so here.
    accepted(Takes::nothing,
             "--enable-prefix-caching --enable-chunked-prefill --async-scheduling --enable-mla --enable-metrics "
             "--enable-prompt-tokens-details --enable-cache-report --enable-mixed-chunk --disable-fastapi-docs "
             "--no-enforce-eager --no-enable-expert-parallel --trust-remote-code"),
    // Another engine's kernels, compilers and collectives.
    accepted(Takes::value,
             "--attention-backend --attention-config --decode-attention-backend --prefill-attention-backend "
             "--moe-backend --moe-runner-backend --moe-a2a-backend --all2all-backend --deepep-mode --linear-backend "
             "--fp8-gemm-backend --fp4-gemm-backend --gdn-prefill-backend --mamba-backend --linear-attn-backend "
             "--sampling-backend --grammar-backend --guided-decoding-backend --kernel-config --compilation-config "
             "--optimization-level --performance-mode --max-cudagraph-capture-size --max-seq-len-to-capture "
             "--cuda-graph-max-bs --torch-compile-max-bs"),
    accepted(Takes::values, "--cudagraph-capture-sizes --cuda-graph-sizes --cuda-graph-bs"),
    accepted(
        Takes::nothing,
        "-O0 -O1 -O2 -O3 --enable-flashinfer-autotune --disable-flashinfer-autotune --disable-cascade-attn "
        "--disable-custom-all-reduce --enable-torch-compile --disable-cuda-graph-padding --enable-p2p-check "
        "--enable-symm-mem --enable-nccl-nvls --enable-flashinfer-allreduce-fusion --disable-shared-experts-fusion "
        "--enable-dp-lm-head --enable-eplb --enable-dbo --enable-two-batch-overlap --skip-server-warmup"),
    // Its scheduler, caches and loaders.
    accepted(Takes::value,
             "--swap-space --mamba-cache-mode --mamba-scheduler-strategy --mamba-radix-cache-strategy "
             "--mamba-full-memory-ratio --max-mamba-cache-size --max-prefill-tokens --schedule-conservativeness "
             "--stream-interval --eplb-config --model-loader-extra-config --safetensors-load-strategy "
             "--tokenizer-worker-num --api-server-count --node-rank --dist-init-addr"),
    accepted_as("fastsafetensors runai_streamer instanttensor", "--load-format", "only safetensors files are read"),
    accepted_as("fcfs lpm", "--scheduling-policy --schedule-policy", "requests start in the order of arrival"),
    // Speculation draws from the model's own distribution, only sooner.
    accepted(Takes::value,
             "--speculative-config --speculative-algorithm --speculative-algo --speculative-draft-model-path "
             "--speculative-num-steps --speculative-eagle-topk --speculative-num-draft-tokens --speculative-model "
             "--num-speculative-tokens"),
    // Its logs.
    accepted(Takes::value, "--log-level --log-level-http --uvicorn-log-level --max-log-len --decode-log-interval"),
    accepted(Takes::nothing,
             "--disable-log-requests --enable-log-requests --log-requests --disable-log-stats "
             "--disable-uvicorn-access-log"),
    // Its encoders of media. A request with any is refused here, which is within every limit on them.
    accepted(Takes::value,
             "--limit-mm-per-prompt --limit-mm-data-per-request --mm-encoder-tp-mode --mm-encoder-attn-backend "
             "--mm-attention-backend --mm-processor-cache-gb --mm-processor-cache-type --mm-processor-kwargs "
             "--mm-process-config --media-io-kwargs"),
    accepted(Takes::nothing, "--language-model-only --skip-mm-profiling --mm-enable-dp-encoder --disable-multimodal"),

    accepted_as("1", "--pipeline-parallel-size --pp-size",
                "there is no pipeline parallelism; --tp-size splits a model among devices"),
    accepted_as("1", "--decode-context-parallel-size --prefill-context-parallel-size --dcp-size --attn-cp-size",
                "there is no context parallelism"),
    accepted_as("1", "--nnodes", kMpiJoinsMachines),
    accepted_as("mp uni", "--distributed-executor-backend --data-parallel-backend", kMpiJoinsMachines),
    accepted_as("auto generate", "--runner --task", kOnlyGenerates),
    accepted_as("auto none", "--convert", kOnlyGenerates),
    accepted_as(
        "auto hf slow", "--tokenizer-mode",
        "prompts are built from tokenizer.json and a Jinja template; --tokenizer and --chat-template name others"),
    accepted_as("auto hf", "--config-format", "only config.json is read; use the model's Hugging Face form"),
    accepted_as("auto vllm sglang", "--model-impl", kNoPython),
    accepted_as("auto string", "--chat-template-content-format", "a template gets each message's content as a string"),
    accepted_as("auto float32", "--mamba-ssm-cache-dtype --mamba-ssm-dtype", "recurrent states are always float32"),
    accepted_as("auto", "--mamba-cache-dtype", "the types of recurrent states are fixed"),
    accepted_as("raw_logprobs", "--logprobs-mode", "log-probabilities are always the model's own"),
    accepted_as("20", "--max-logprobs", "a request may always ask for up to 20"),
    accepted_as("0", "--cpu-offload-gb",
                "all weights stay on the device; --quantization and --tp-size save its memory"),
    accepted_as("0", "--base-gpu-id", "name the first GPU with --device, as in cuda:2"),

    // Guards. To run without one would leave open what the user means to close.
    refused(Takes::nothing, "--https --enable-ssl-refresh", kNoTls),
    refused(Takes::value, "--ssl-*", kNoTls),
    refused(Takes::value, "--admin-api-key", "there is one key, --api-key, for all routes"),
    refused(Takes::value, "--uds", "the server listens only on TCP, at --host and --port"),
    refused(Takes::values, "--allowed-methods --allowed-headers",
            "--allowed-origins alone decides what pages may send"),
    refused(Takes::nothing, "--allow-credentials", "--allowed-origins alone decides what pages may send"),
    refused(Takes::values, "--allowed-local-media-path --allowed-local-media-paths --allowed-media-domains", kTextOnly),
    refused(Takes::value, "--max-num-queued-reqs --max-num-queued-tokens", "--max-queued-requests limits the queue"),
    refused(Takes::value, "--device-ids", "name the first GPU with --device, as in cuda:2"),
    refused(Takes::value, "--kv-cache-memory-bytes --num-gpu-blocks-override", "--cache-tokens limits the KV cache"),

    refused(Takes::values,
            "--middleware --logits-processors --reasoning-parser-plugin --tool-parser-plugin --worker-cls "
            "--worker-extension-cls --scheduler-cls --io-processor-plugin --code-revision",
            kNoPython),
    refused(Takes::nothing, "--enable-custom-logit-processor", kNoPython),
    refused(Takes::nothing, "--enable-multimodal --enable-mm-embeds", kTextOnly),
    refused(Takes::nothing, "--is-embedding", kOnlyGenerates),
    refused(Takes::value, "--pooler-config", kOnlyGenerates),
    refused(Takes::nothing, "--enable-lora", kNoAdapters),
    refused(Takes::values, "--lora-* --max-lora*", kNoAdapters),
    refused(Takes::nothing, "--headless", kMpiJoinsMachines),
    refused(Takes::value, "--data-parallel-* --master-addr --master-port", kMpiJoinsMachines),
    refused(Takes::value, "--kv-transfer-config --kv-offloading-* --disaggregation-* --hicache-*",
            "the KV cache never leaves its device"),
    refused(Takes::nothing, "--enable-hierarchical-cache", "the KV cache never leaves its device"),
    refused(Takes::value, "--tool-server", "the server runs no tools; it returns each call to the client"),
    refused(Takes::nothing, "--allow-auto-truncate", "a prompt that is too long is refused, and never cut"),
    refused(Takes::value, "--root-path --fastapi-root-path", "routes have no prefix; have the proxy remove it"),
    refused(Takes::value, "--rope-scaling --rope-theta", "set that key of config.json with --hf-overrides"),
    refused(Takes::value, "--preferred-sampling-params", "set sampling defaults with --override-generation-config"),
    refused(Takes::value, "--download-dir", "set HF_HUB_CACHE in the environment"),
    refused(Takes::value, "--hf-token", "set HF_TOKEN in the environment"),
    refused(Takes::value, "--config", "no file of flags is read; give them on the command line"),
};

constexpr PastedFlag kSwitchedOff = accepted(Takes::nothing, "");

const PastedFlag* find_row(std::string_view flag) {
  const auto matches = [flag](std::string_view name) {
    return name.ends_with('*') ? flag.starts_with(name.substr(0, name.size() - 1)) : flag == name;
  };
  for (const PastedFlag& row : kFlags) {
    if (std::ranges::any_of(split(row.names, ' '), matches)) return &row;
  }
  return nullptr;
}

}  // namespace

bool PastedFlag::is_harmless(std::string_view value) const { return harmless == kAnyValue || lists_as_harmless(value); }

bool PastedFlag::lists_as_harmless(std::string_view value) const {
  if (harmless.empty() || harmless == kAnyValue) return false;
  return std::ranges::count(split(harmless, ' '), to_lower(trim(value))) != 0;
}

std::string_view usual_spelling(std::string_view flag) {
  for (const auto& [other, usual] : kSpellings) {
    if (flag == other) return usual;
  }
  return flag;
}

const PastedFlag* find_pasted_flag(std::string_view flag) {
  constexpr std::string_view kNegation = "--no-";
  if (const PastedFlag* row = find_row(flag)) return row;
  if (!flag.starts_with(kNegation)) return nullptr;
  const PastedFlag* positive = find_row("--" + std::string(flag.substr(kNegation.size())));
  return positive != nullptr && positive->takes == Takes::nothing ? &kSwitchedOff : nullptr;
}

}  // namespace tilewright::cli
