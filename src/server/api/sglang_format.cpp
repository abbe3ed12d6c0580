#include "server/api/sglang_format.h"

#include <tuple>
#include <utility>

#include "server/api/logprobs.h"

namespace tilewright::server {
namespace {

std::optional<JsonObject> finish_reason_of(const Choice& choice) {
  const std::optional<Ending>& ending = choice.ending();
  if (!ending) return std::nullopt;
  JsonObject reason;
  reason.add("type", name_of(ending->reason));
  if (ending->stop_string) return reason.add("matched", *ending->stop_string);
  if (ending->stop_token) return reason.add("matched", *ending->stop_token);
  return reason.add("length", choice.tokens().size());
}

// For a run of tokens, each as [logprob, id, text].
class ScoreLists {
 public:
  explicit ScoreLists(const TokenNames* names) : names_(names) {}

  void add_unscored(TokenId id) {
    chosen_.push_back(entry(std::nullopt, id));
    top_.emplace_back();
  }

  void add(std::span<const SampledToken> tokens) {
    for (const SampledToken& token : tokens) {
      chosen_.push_back(entry(finite_logprob(token.logprob), token.id));
      std::vector<Entry>& top = top_.emplace_back().emplace();
      for (const auto& [id, logprob] : token.top) top.push_back(entry(finite_logprob(logprob), id));
    }
  }

  void add_to(JsonObject& meta_info, const std::string& side, bool with_top) const {
    meta_info.add(side + "_token_logprobs", chosen_);
    if (with_top) meta_info.add(side + "_top_logprobs", top_);
  }

 private:
  using Entry = std::tuple<std::optional<double>, TokenId, std::optional<std::string>>;

  Entry entry(std::optional<double> logprob, TokenId id) const {
    return {logprob, id, names_ ? std::optional(names_->name(id)) : std::nullopt};
  }

  const TokenNames* names_;  // or none, for no text
  std::vector<Entry> chosen_;
  std::vector<std::optional<std::vector<Entry>>> top_;
};

class GenerateFormat final : public AnswerFormat {
 public:
  GenerateFormat(const ServedModel& model, std::vector<GenerateOptions> options, bool as_list)
      : names_(model.tokenizer, false), options_(std::move(options)), as_list_(as_list) {}

  std::string opening() const override { return as_list_ ? "[" : ""; }

  JsonObject whole_choice(std::span<const Choice> choices, size_t index) const override {
    return spell(choices[index], options_[index]);
  }

  std::string closing(std::span<const Choice> /*choices*/) const override { return as_list_ ? "]" : ""; }

  JsonObject event(std::span<const Choice> choices, size_t index, const Sent& /*sent*/) const override {
    JsonObject event = spell(choices[index], options_[index]);
    if (as_list_) event.add("index", index);
    return event;
  }

  bool is_cumulative() const override { return true; }

 private:
  JsonObject spell(const Choice& choice, const GenerateOptions& options) const {
    JsonObject meta_info;
    meta_info.add("id", options.id).add("finish_reason", finish_reason_of(choice));
    meta_info.add("prompt_tokens", choice.prompt().ids.size()).add("completion_tokens", choice.tokens().size());
    meta_info.add("cached_tokens", choice.cached_tokens());
    if (options.logprobs) add_logprobs(meta_info, choice, options);
    JsonObject json;
    return json.add("text", choice.text()).add("output_ids", ids_of(choice.tokens())).add("meta_info", meta_info);
  }

  // As in SGLang, the first token that is listed has no score, wherever the list starts.
  void add_logprobs(JsonObject& meta_info, const Choice& choice, const GenerateOptions& options) const {
    const bool with_top = choice.settings().request.sampling.top_logprobs > 0;
    ScoreLists input(options.names_tokens ? &names_ : nullptr);
    ScoreLists output = input;
    input.add_unscored(choice.prompt().ids[options.first_scored]);
    const std::span scores = choice.prompt_scores();
    if (!scores.empty()) input.add(scores.subspan(options.first_scored));
    input.add_to(meta_info, "input", with_top);
    output.add(choice.tokens());
    output.add_to(meta_info, "output", with_top);
  }

  TokenNames names_;
  std::vector<GenerateOptions> options_;
  bool as_list_;
};

}  // namespace

std::unique_ptr<AnswerFormat> generate_format(const ServedModel& model, std::vector<GenerateOptions> options,
                                              bool as_list) {
  return std::make_unique<GenerateFormat>(model, std::move(options), as_list);
}

}  // namespace tilewright::server
