#include <algorithm>
#include <functional>

#include "engine/engine.h"
#include "server/api/chat_prompt.h"
#include "support/strings.h"
#include "tools/cli/options/prompts.h"
#include "tools/cli/ranks.h"
#include "tools/cli/report/download_meter.h"
#include "tools/cli/report/output.h"
#include "tools/cli/report/transcript.h"
#include "tools/cli/settings.h"

namespace tilewright::cli {
namespace {

// As the server would have it, so that a chat gets the same prompt in both.
server::ServedModel model_for_chats(const ChatFlags& flags, ModelFiles& files, const ModelConfig& config,
                                    const Deployment& deployment, int64_t context) {
  server::ServedModel model{.vocabulary = config.vocabulary, .context = context, .tokenizer = config.tokenizer};
  model.chat_template = flags.load(flags.fetch(files, deployment));
  if (!model.chat_template) {
    fail(ErrorKind::invalid_input,
         "{} has no chat template; name one with --chat-template, or give a plain prompt without --chat",
         deployment.tokenizer.empty() ? files.name() : printable(deployment.tokenizer));
  }
  model.chat_formats = server::ChatFormats::of(*model.chat_template, *model.tokenizer, {});
  return model;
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

class GenerateCommand {
 public:
  explicit GenerateCommand(const GenerateSettings& settings) : settings_(settings) {}

  ExitStatus run() {
    return run_on_ranks({settings_.model, settings_.device, settings_.deployment.asked(),
                         [this](const Lead& lead) { return generate(lead); }});
  }

 private:
  ExitStatus generate(const Lead& lead) const {
    std::vector<Prompt> prompts = gather_prompts();
    if (settings_.chat) std::ranges::for_each(prompts, turn_into_chat);
    const bool has_chats = std::ranges::any_of(prompts, [](const Prompt& prompt) { return bool(prompt.chat); });
    const bool has_text =
        has_chats || std::ranges::any_of(prompts, [](const Prompt& prompt) { return prompt.text.has_value(); });
    if (settings_.chat && !has_text) {
      fail(ErrorKind::invalid_input, "--chat applies to text, but the prompt is token ids");
    }
    DeploymentOptions options = settings_.deployment;
    if (!has_chats && settings_.chat_flags.has_template()) options.ignored.emplace_back("--chat-template");
    if (!has_chats && settings_.chat_flags.has_variables())
      options.ignored.emplace_back("--default-chat-template-kwargs");
    const Deployment deployment = options.read();
    Runtime runtime(lead.device);

    // All that the small files can show to be wrong is refused before the weights are fetched.
    ModelFiles files(settings_.model, download_meter(), deployment.revision);
    const ModelConfig config = ModelConfig::read_with_tokenizer(files, deployment);
    const EngineLimits limits = deployment.group_limits({.context = config.context}, config.context);
    const std::optional<Tokenizer>& tokenizer = config.tokenizer;
    if (has_text && !tokenizer) {
      if (deployment.skips_tokenizer) fail(ErrorKind::invalid_input, "with --skip-tokenizer-init, give token ids");
      // If it is the hub that is missing, this says so.
      files.find("tokenizer.json");
      fail(ErrorKind::invalid_input, "{} has no tokenizer.json; --prompt-ids needs none", files.name());
    }
    const server::ServedModel for_chats =
        has_chats ? model_for_chats(settings_.chat_flags, files, config, deployment, limits.context)
                  : server::ServedModel();
    for (Prompt& prompt : prompts) {
      try {
        if (prompt.text) prompt.request.prompt = tokenizer->encode(*prompt.text, AddSpecialTokens::yes);
        if (prompt.chat)
          prompt.request.prompt = server::read_chat(prompt.chat, prompt.chat.dump(), for_chats).prompt.ids;
        check_request(prompt.request, config.vocabulary, limits.context);
        if (!settings_.json) require_json_for_logprobs(prompt.request);
      } catch (const Error& error) {
        if (prompt.origin.empty()) throw;
        // An error in the line's JSON names the line already.
        if (std::string_view(error.what()).starts_with(prompt.origin))
          fail(ErrorKind::invalid_input, "{}", error.what());
        fail(error.kind(), "{}: {}", prompt.origin, error.what());
      }
    }

    Engine engine(runtime, files, config, fitted(limits, prompts), deployment.run, lead.cluster);
    Transcript transcript(prompts, tokenizer, settings_.json);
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
    Request request = settings_.request;
    if (settings_.prompts_file) return read_prompts(*settings_.prompts_file, request);
    if (settings_.prompt_ids) request.prompt = parse_token_ids(*settings_.prompt_ids);
    return {{.text = settings_.prompt, .request = request}};
  }

  const GenerateSettings& settings_;
};

}  // namespace

ExitStatus run_generate(const GenerateSettings& settings) { return GenerateCommand(settings).run(); }

}  // namespace tilewright::cli
