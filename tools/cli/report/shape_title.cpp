#include "tools/cli/report/shape_title.h"

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "plan/op.h"
#include "plan/registry.h"
#include "support/strings.h"

namespace tilewright::cli {
namespace {

const std::map<std::string_view, std::string_view> kOpNames{
    {"gemm", "GEMM"},
    {"grouped_gemm", "Grouped GEMM"},
    {"moe", "MoE layer"},
    {"attention", "Prefill attention"},
    {"decode", "Decode attention"},
    {"delta_rule", "Gated delta rule"},
    {"indexer", "Indexer of sparse attention"},
};

// Any other key is given as it is, since it may be all that tells two charts apart.
const std::map<std::string_view, std::string_view> kPhrases{
    {"n", "N {}"},
    {"k", "K {}"},
    {"heads", "{} heads"},
    {"kv_heads", "{} for KV"},
    {"k_heads", "{} key heads"},
    {"head_dim", "head size {}"},
    {"v_dim", "V size {}"},
    {"v_in_k", "V within K"},
    {"page", "pages of {}"},
    {"top", "top {} keys"},
    {"experts", "{} experts"},
    {"local_experts", "{} of them here"},
    {"top_k", "top {}"},
    {"hidden", "hidden size {}"},
    {"inter", "intermediate size {}"},
    {"dtype", "{}"},
    {"weights", "{} weights"},
    {"kv_dtype", "{} cache"},
    {"out_dtype", "{} output"},
    {"act", "gated with {}"},
    {"align", "{}-byte aligned"},
    {"bias", "with a bias"},
    {"sinks", "with sinks"},
};

// They differ between the buckets.
constexpr std::array<std::string_view, 4> kSizeKeys{"m", "tokens", "q_lens", "max_rows"};

std::string phrase_of(const Problem& problem, std::string_view key, std::string_view value) {
  if (key == "kv_lens") return fmt::format("context {}", std::ranges::max(problem.list(key)));
  if (key == "rows") return fmt::format("{} groups", problem.list(key).size());
  const auto found = kPhrases.find(key);
  return found == kPhrases.end() ? fmt::format("{} {}", key, value) : fmt::format(fmt::runtime(found->second), value);
}

}  // namespace

ShapeTitle::ShapeTitle(const Problem& problem, const std::set<std::string>& weights) {
  const auto known = kOpNames.find(problem.op());
  name = known == kOpNames.end() ? problem.op() : known->second;
  if (!weights.empty()) name += ": " + join(weights, ", ");

  // The line has only the keys that aren't at their defaults. A GEMM's type is worth saying even then.
  const std::string line = problem.line();
  const bool has_default_type = line.find(",dtype=") == std::string::npos && op_of(problem).key("dtype") != nullptr;
  std::vector<std::string> phrases;
  for (const std::string_view setting : split(std::string_view(line).substr(line.find(':') + 1), ',')) {
    const std::string_view key = setting.substr(0, setting.find('='));
    if (std::ranges::find(kSizeKeys, key) != kSizeKeys.end()) continue;
    phrases.push_back(phrase_of(problem, key, setting.substr(key.size() + 1)));
  }
  if (has_default_type) phrases.push_back(problem.word("dtype"));
  details = join(phrases, ", ");
}

}  // namespace tilewright::cli
