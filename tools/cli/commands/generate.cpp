#include <algorithm>
#include <functional>

#include "engine/engine.h"
#include "text/chat_template.h"
#include "tools/cli/command.h"
#include "tools/cli/options/deployment.h"
#include "tools/cli/options/prompts.h"
#include "tools/cli/options/request.h"
#include "tools/cli/ranks.h"
#include "tools/cli/report/download_meter.h"
#include "tools/cli/report/output.h"
#include "tools/cli/report/transcript.h"

namespace tilewright::cli {
namespace {

ChatTemplate load_chat_template(ModelFiles& files) {
  files.find_optional("chat_template.jinja");
  files.find("tokenizer_config.json");
  if (auto chat_template = ChatTemplate::load(files.folder())) return *chat_template;
  fail(ErrorKind::invalid_input, "{} has no chat template; leave out --chat", files.name());
}

void encode(Prompt& prompt, const Tokenizer& tokenizer, const std::optional<ChatTemplate>& chat_template) {
  const std::vector<ChatMessage> messages{{"user", *prompt.text}};
  prompt.request.prompt = chat_template ? tokenizer.encode(chat_template->render(messages), AddSpecialTokens::no)
                                        : tokenizer.encode(*prompt.text, AddSpecialTokens::yes);
}

// Enough that reading the head's weights is a small part of scoring a prompt.
constexpr int64_t kScoredRows = 64;

// Every size up to a limit has its kernels compiled and checked, so the limits are no more than these prompts need.
EngineLimits fitted(EngineLimits limits, const std::vector<Prompt>& prompts) {
  std::vector<int64_t> lengths;
  int64_t prompt_tokens = 0;
  for (const Prompt& prompt : prompts) {
    prompt_tokens += std::ssize(prompt.request.prompt);
    lengths.push_back(std::min(std::ssize(prompt.request.prompt) + prompt.request.max_tokens, limits.context));
  }
  std::ranges::sort(lengths, std::greater());
  limits.context = lengths.front();
  limits.step_tokens = std::min(limits.step_tokens, prompt_tokens);
  limits.sequences = std::min({limits.sequences, limits.step_tokens, std::ssize(prompts)});
  const auto is_scored = [](const Prompt& prompt) { return prompt.request.prompt_logprobs; };
  if (std::ranges::any_of(prompts, is_scored)) limits.logit_rows = kScoredRows;
  int64_t pages = 0;
  for (int64_t i = 0; i < limits.sequences; ++i) pages += limits.pages_for(lengths[i]);
  if (limits.cache_pages == 0 || pages < limits.cache_pages) limits.cache_pages = pages;
  return limits;
}

void require_json_for_logprobs(const Request& request) {
  if (request.sampling.top_logprobs == 0 && !request.prompt_logprobs) return;
  fail(ErrorKind::invalid_input, "only --json prints {}; add it",
       request.prompt_logprobs ? "prompt_logprobs" : "top_logprobs");
}

class GenerateCommand final : public Command {
 public:
  std::string_view summary() const override { return "Generates text with a model"; }

  void declare(Options& options) override {
    Option& model = options.text("--model M", model_, "A folder, or a name on the Hugging Face hub");
    model.required = true;
    model.aliases = {"--model-path"};
    options.text("--prompt TEXT", text_, "The text to continue");
    options.text("--prompt-ids IDS", ids_, "Token ids to continue, such as 1,2,3; needs no tokenizer");
    options.text("--prompts FILE", file_, R"(JSON Lines, each like {"prompt": "..."}; - is standard input)");
    options.flag("--chat", chat_, "Send each text as a user's message, through the model's chat template");
    request_.declare(options);
    deployment_.declare(options);
    options.device(device_);
    options.json(json_);
    options.example(R"(--model HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt "What is a GPU?")");
    options.example("--model ./my-model --prompts prompts.jsonl --temperature 0.8 --seed 1 --json");
  }

  ExitStatus run() override {
    if (int{text_.has_value()} + int{ids_.has_value()} + int{file_.has_value()} != 1) {
      fail(ErrorKind::invalid_input, "give exactly one of --prompt TEXT, --prompt-ids 1,2,3 and --prompts FILE");
    }
    return run_on_ranks({model_, device_, deployment_.asked(), [this](const Lead& lead) { return generate(lead); }});
  }

 private:
  ExitStatus generate(const Lead& lead) const {
    std::vector<Prompt> prompts = gather_prompts();
    const bool has_text = std::ranges::any_of(prompts, [](const Prompt& prompt) { return prompt.text.has_value(); });
    if (chat_ && !has_text) fail(ErrorKind::invalid_input, "--chat applies to text, but the prompt is token ids");
    const Deployment deployment = deployment_.read();
    Runtime runtime(lead.device);

    // All that the small files can show to be wrong is refused before the weights are fetched.
    ModelFiles files(model_, download_meter());
    const ModelConfig config = ModelConfig::read_with_tokenizer(files, deployment);
    const EngineLimits limits = deployment.group_limits({.context = config.context}, config.context);
    const std::optional<Tokenizer>& tokenizer = config.tokenizer;
    if (has_text && !tokenizer) {
      if (deployment.skips_tokenizer) fail(ErrorKind::invalid_input, "with --skip-tokenizer-init, give token ids");
      // If it is the hub that is missing, this says so.
      files.find("tokenizer.json");
      fail(ErrorKind::invalid_input, "{} has no tokenizer.json; --prompt-ids needs none", files.name());
    }
    const auto chat_template = chat_ ? std::optional(load_chat_template(files)) : std::nullopt;
    for (Prompt& prompt : prompts) {
      try {
        if (prompt.text) encode(prompt, *tokenizer, chat_template);
        check_request(prompt.request, config.vocabulary, limits.context);
        if (!json_) require_json_for_logprobs(prompt.request);
      } catch (const Error& error) {
        if (prompt.origin.empty()) throw;
        fail(error.kind(), "{}: {}", prompt.origin, error.what());
      }
    }

    Engine engine(runtime, files, config, fitted(limits, prompts), deployment.run, lead.cluster);
    Transcript transcript(prompts, tokenizer, chat_, json_);
    for (const Prompt& prompt : prompts) engine.add(prompt.request);
    while (!engine.idle()) {
      const auto start = Transcript::Clock::now();
      transcript.record(engine.step(), start);
    }
    if (transcript.has_failures()) return ExitStatus::failure;
    const bool emulated = runtime.info().platform == Platform::emu;
    print_note(fmt::format("{}: {}{}", runtime.info().name, transcript.speed(),
                           emulated ? " (the emulator's speed, which says nothing of the GPU's)" : ""));
    return ExitStatus::success;
  }

  std::vector<Prompt> gather_prompts() const {
    Request request = request_.read();
    if (file_) return read_prompts(*file_, request);
    if (ids_) request.prompt = parse_token_ids(*ids_);
    return {{.text = text_, .request = request}};
  }

  std::string model_, device_;
  std::optional<std::string> text_, ids_, file_;
  RequestOptions request_;
  DeploymentOptions deployment_;
  bool chat_ = false, json_ = false;
};

}  // namespace

std::unique_ptr<Command> generate_command() { return std::make_unique<GenerateCommand>(); }

}  // namespace tilewright::cli
