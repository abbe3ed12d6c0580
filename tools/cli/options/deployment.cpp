#include "tools/cli/options/deployment.h"

#include "support/strings.h"
#include "tools/cli/report/output.h"

namespace tilewright::cli {

Deployment DeploymentOptions::read() const {
  if (!ignored.empty()) print_note(fmt::format("These flags change nothing here: {}", join(ignored, " ")));
  return asked();
}

Deployment DeploymentOptions::asked() const {
  Deployment asked = given;
  Parallelism& parallelism = asked.parallelism;
  parallelism.expert_parallel |= shares_experts;
  if (!shares_experts || parallelism.dp_size == 1 || parallelism.dp_attention) return asked;
  // vLLM's replicas then share one set of experts, which makes them attention groups. Its sizes are those of each.
  if (parallelism.processes() > kMaxRanks) parallelism.check();
  parallelism.dp_attention = true;
  for (int64_t* size : {&parallelism.tp_size, &asked.sequences, &asked.step_tokens}) *size *= parallelism.dp_size;
  return asked;
}

std::string problem_flags(const Deployment& deployment, const EngineLimits& limits) {
  const int64_t groups = deployment.parallelism.attention_groups();
  std::string flags = fmt::format("--context {}", limits.context);
  if (deployment.sequences != 0) flags += fmt::format(" --sequences {}", limits.sequences * groups);
  if (deployment.step_tokens != 0 || !deployment.chunked_prefill) {
    flags += fmt::format(" --step-tokens {}", limits.step_tokens * groups);
  }
  if (!deployment.revision.empty()) flags += " --revision " + deployment.revision;
  if (deployment.page != 0) flags += fmt::format(" --page-size {}", limits.page);
  const PrecisionOptions& precision = deployment.precision;
  if (precision.dtype) flags += *precision.dtype == DType::fp16 ? " --dtype float16" : " --dtype bfloat16";
  if (!precision.quantization.empty()) flags += " --quantization " + precision.quantization;
  if (precision.cache_dtype) {
    flags += *precision.cache_dtype == DType::fp16 ? " --kv-cache-dtype float16" : " --kv-cache-dtype bfloat16";
  }
  if (precision.fp8_cache) flags += " --kv-cache-dtype fp8";
  if (deployment.config_overrides) {
    // JSON can spell a quote in a way that the shell leaves alone.
    flags += " --hf-overrides '" + join(split(deployment.config_overrides.dump(), '\''), "\\u0027") + "'";
  }
  if (!deployment.parallelism.is_one_device()) flags += " " + deployment.parallelism.flags();
  return flags;
}

}  // namespace tilewright::cli
