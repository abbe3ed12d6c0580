#pragma once

#include <filesystem>
#include <string_view>

#include "bench/llama_cpp/our_side.h"
#include "support/shared_library.h"
#include "tuner/statistics.h"

namespace tilewright::beside {

// A sample is `steps` tokens of each stream, after those of the earlier samples. With no steps, it is the prompt.
struct Workload {
  std::string_view name;
  int streams, prompt_tokens, steps;
  double target;  // the minimum speed, as a multiple of llama.cpp's
};

// The weights that the two engines run, and what is asked of them.
struct Matchup {
  std::string quantization;             // ours, as the flag names it
  std::vector<std::string> gguf_files;  // llama.cpp gets the fastest
  // Another model, or a wrong mask, moves a row of logits by about 1.
  double max_logit_error;
  std::vector<Workload> workloads;
};

// Throws `invalid_input` if there is none with that quantisation, which is empty for 16-bit weights.
Matchup matchup_for(const std::string& quantization);

struct Options {
  std::string model;
  std::filesystem::path plugin;
  std::filesystem::path converted;  // holds the GGUF files
  Matchup matchup;
  int pairs = tuner::kMinSamples;
  bool cpu_time = false;
};

// Each check prints its findings, and returns whether they meet their target.
class Comparison {
 public:
  explicit Comparison(const Options& options);

  // Must come first: it reads the process's peak, to which llama.cpp would add.
  bool check_memory();
  bool check_logits();
  bool check_speed(const Workload& workload);

 private:
  std::vector<LlamaSettings> llama_variants(int streams, int context) const;
  std::unique_ptr<LlamaSide> open_llama(const LlamaSettings& settings) const;
  LlamaSettings fastest_llama(const Workload& workload) const;
  int context_of(const Workload& workload) const;
  // Starts the workload on `side`, and warms it up.
  tuner::Sampler sampler(Side& side, const Workload& workload) const;

  const Options& options_;
  OurModel model_;
  EntryPoint<OpenLlamaSide> open_llama_;
};

}  // namespace tilewright::beside
