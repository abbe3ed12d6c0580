#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

// What the two engines have in common. llama.cpp's side is a plugin, so that nothing else needs its headers.
namespace tilewright::beside {

using Tokens = std::vector<int32_t>;

// A model, loaded for some number of streams.
class Side {
 public:
  virtual ~Side() = default;
  // Forgets earlier streams, and computes each prompt up to the logits of its last token. `steps` may follow.
  virtual void start(std::span<const Tokens> prompts, int steps) = 0;
  // Computes one more token of every stream.
  virtual void step() = 0;
};

struct LlamaSettings {
  std::string gguf;
  bool flash_attention = false;
  bool unified_cache = false;
  int streams = 1;
  int context = 0;  // of one stream
  int threads = 1;
};

class LlamaSide : public Side {
 public:
  // For one stream: the logits after `prompt`, and then after each of `forced`, row after row.
  virtual std::vector<float> logits(const Tokens& prompt, const Tokens& forced) = 0;
};

// The plugin's functions. The caller owns the result.
using OpenLlamaSide = LlamaSide*(const LlamaSettings&);
constexpr const char* kOpenLlamaSide = "open_llama_side";
// From one GGUF file to another, as `llama-quantize FROM TO Q4_0` does.
using QuantizeToQ4 = void(const char* from, const char* to);
constexpr const char* kQuantizeToQ4 = "quantize_to_q4_0";

}  // namespace tilewright::beside
