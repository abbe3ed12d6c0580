// llama.cpp with its defaults, but for LlamaSettings. Those repack Q4_0 for the processor. It is given its tokens, so
// unlike the engine it never samples.
#include <llama.h>

#include <cstdio>
#include <memory>
#include <stdexcept>

#include "bench/llama_cpp/side.h"

namespace tilewright::beside {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

void require(bool succeeded, const std::string& action) {
  if (!succeeded) throw std::runtime_error("llama.cpp could not " + action);
}

template <class T>
Owned<T> own(T* made, void (*release)(T*), const std::string& action) {
  require(made != nullptr, action);
  return {made, release};
}

llama_context_params context_params(const LlamaSettings& settings) {
  llama_context_params params = llama_context_default_params();
  params.n_ctx = settings.streams * settings.context;
  params.n_seq_max = settings.streams;
  params.n_threads = params.n_threads_batch = settings.threads;
  params.flash_attn_type = settings.flash_attention ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
  params.kv_unified = settings.unified_cache;
  return params;
}

class Llama final : public LlamaSide {
 public:
  explicit Llama(const LlamaSettings& settings)
      : model_(own(llama_model_load_from_file(settings.gguf.c_str(), llama_model_default_params()), llama_model_free,
                   "load " + settings.gguf)),
        context_(own(llama_init_from_model(model_.get(), context_params(settings)), llama_free, "make a context")),
        batch_(own(llama_batch_ext_init(context_.get()), llama_batch_ext_free, "make a batch")) {}

  void start(std::span<const Tokens> prompts, int /*steps*/) override {
    llama_memory_clear(llama_get_memory(context_.get()), false);
    lengths_.assign(prompts.size(), 0);
    for (size_t stream = 0; stream < prompts.size(); ++stream) {
      for (const int32_t& token : prompts[stream]) add(stream, token, &token == &prompts[stream].back());
    }
    process();
  }

  void step() override {
    for (size_t stream = 0; stream < lengths_.size(); ++stream) add(stream, lengths_[stream], true);
    process();
  }

  std::vector<float> logits(const Tokens& prompt, const Tokens& forced) override {
    const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model_.get()));
    std::vector<float> rows;
    const auto keep_row = [&] {
      const float* row = llama_get_logits_ith(context_.get(), -1);
      rows.insert(rows.end(), row, row + vocabulary);
    };
    start({&prompt, 1}, 0);
    keep_row();
    for (const int32_t token : forced) {
      add(0, token, true);
      process();
      keep_row();
    }
    return rows;
  }

 private:
  void add(size_t stream, llama_token token, bool wants_logits) {
    const int32_t index = llama_batch_ext_add_token(batch_.get(), static_cast<llama_seq_id>(stream), token);
    require(index >= 0 && llama_batch_ext_set_pos(batch_.get(), index, &lengths_[stream]) &&
                llama_batch_ext_set_output_logits(batch_.get(), index, wants_logits),
            "add a token to its batch");
    ++lengths_[stream];
  }

  void process() {
    require(llama_process(context_.get(), LLAMA_PROCESS_TYPE_DECODE, batch_.get()) == 0, "compute a batch");
    llama_synchronize(context_.get());
    llama_batch_ext_clear(batch_.get());
  }

  Owned<llama_model> model_;
  Owned<llama_context> context_;
  Owned<llama_batch_ext> batch_;
  std::vector<llama_pos> lengths_;
};

void log_errors(ggml_log_level level, const char* text, void*) {
  if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
}

void start_llama() {
  llama_log_set(log_errors, nullptr);
  llama_backend_init();
}

}  // namespace

extern "C" LlamaSide* open_llama_side(const LlamaSettings& settings) {
  start_llama();
  return new Llama(settings);
}

extern "C" void quantize_to_q4_0(const char* from, const char* to) {
  start_llama();
  llama_model_quantize_params params = llama_model_quantize_default_params();
  params.ftype = LLAMA_FTYPE_MOSTLY_Q4_0;
  require(llama_model_quantize(from, to, &params) == 0, std::string("quantise ") + from);
}

}  // namespace tilewright::beside
