// forced_logits JOB.json: runs the engine's scheduler and runner, but feeds back given tokens instead of sampled ones.
// Writes the logits that each given token would have been drawn from: fp32, sequence after sequence.
// Prints "start REQUEST CACHED_TOKENS" whenever a sequence starts, and "logprob REQUEST VALUE" for each draw.

#include <cstdio>
#include <string>
#include <vector>

#include "core/files.h"
#include "core/strings.h"
#include "engine/runner.h"
#include "engine/scheduler.h"

namespace tilewright {
namespace {

struct Forced {
  std::vector<TokenId> tokens;
  size_t used = 0;
};

std::vector<TokenId> ids_of(const JsonValue& list) {
  std::vector<TokenId> ids;
  for (const JsonValue& id : list.items()) ids.push_back(static_cast<TokenId>(id.integer(0, kLargestSize)));
  return ids;
}

EngineLimits limits_of(const JsonValue& json) {
  EngineLimits limits;
  const auto read = [&](const char* key, int64_t& limit) { limit = json[key].integer_or(limit, 0, kLargestSize); };
  read("step_tokens", limits.step_tokens);
  read("sequences", limits.sequences);
  read("context", limits.context);
  read("cache_pages", limits.cache_pages);
  read("page", limits.page);
  limits.caches_prefixes = json["caches_prefixes"].flag_or(true);
  limits.deterministic = json["deterministic"].flag_or(false);
  return limits;
}

std::string logits_row(const Runner& runner, int64_t row) {
  std::string bytes(runner.logits().shape[1] * sizeof(float), '\0');
  runner.queue().device->copy_to_host(bytes.data(), runner.logits().address(row), bytes.size(), runner.queue().stream);
  return bytes;
}

void run(const JsonValue& job) {
  Runtime runtime(job["device"].text());
  ModelFiles files(job["model"].text());
  const PrecisionOptions precision{.fp8_weights = job["fp8_weights"].flag_or(false),
                                   .fp8_cache = job["fp8_cache"].flag_or(false)};
  Runner runner(runtime, files, ModelConfig::read(files, precision), limits_of(job["limits"]));
  Scheduler scheduler(runner.limits(), {});
  std::vector<Forced> forced;
  for (const JsonValue& sequence : job["sequences"].items()) {
    forced.push_back({ids_of(sequence["forced"])});
    scheduler.add({.prompt = ids_of(sequence["prompt"]), .max_tokens = std::ssize(forced.back().tokens)});
  }

  std::vector<std::string> logits(forced.size());
  while (!scheduler.idle()) {
    const Batch& batch = scheduler.schedule();
    std::vector<SampledToken> tokens = runner.run(batch);
    int64_t row = 0;
    for (const BatchItem& item : batch) {
      if (item.starts) fmt::print("start {} {}\n", item.request, item.first_position);
      if (!item.samples) continue;
      fmt::print("logprob {} {:a}\n", item.request, tokens[row].logprob);
      Forced& sequence = forced[item.request];
      logits[item.request] += logits_row(runner, row);
      tokens[row++].id = sequence.tokens[sequence.used++];
    }
    scheduler.commit(tokens);
  }
  write_file_atomically(job["out"].text(), join(logits, ""));
}

}  // namespace
}  // namespace tilewright

int main(int argc, char** argv) {
  try {
    tilewright::run(tilewright::JsonValue::read(argc == 2 ? argv[1] : "/dev/stdin"));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
