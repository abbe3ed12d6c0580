#include "engine/distributed/wire.h"

#include "text/grammar/grammar.h"

namespace tilewright {
namespace {

void write_token(MessageWriter& message, const SampledToken& token) {
  message.put(token.id).put(token.logprob).put_list(token.top);
}

SampledToken read_token(MessageReader& message) {
  return {message.get<TokenId>(), message.get<float>(), message.get_list<TopLogprob>()};
}

void write_grammar(MessageWriter& message, const grammar::Grammar* grammar) {
  message.put(grammar != nullptr);
  if (grammar == nullptr) return;
  const auto& [automata, rules, members, choices, options, marker_tokens, frame] = *grammar;
  message.put_list(automata.states).put_list(automata.edges).put_list(rules).put_list(members).put_list(choices);
  message.put_list(options).put_list(marker_tokens).put(frame);
}

std::shared_ptr<const grammar::Grammar> read_grammar(MessageReader& message) {
  using namespace grammar;
  if (!message.get<bool>()) return nullptr;
  return std::make_shared<const Grammar>(
      Grammar{{message.get_list<Automata::State>(), message.get_list<Automata::Edge>()},
              message.get_list<Rule>(),
              message.get_list<Member>(),
              message.get_list<Choice>(),
              message.get_list<RuleId>(),
              message.get_list<TokenId>(),
              message.get<StateId>()});
}

}  // namespace

void write(MessageWriter& message, const Batch& batch) {
  message.put(batch.size());
  for (BatchItem item : batch) {
    // A sequence's history is needed only to fill its penalty row.
    if (!item.starts || item.penalty_row == kNoPenaltyRow) {
      item.prompt = item.output = {};
      item.logit_bias = {};
    }
    message.put(item).put_list(item.logit_bias);
    for (const auto list : {item.tokens, item.prompt, item.output, item.scored}) message.put_list(list);
    for (const BlockTable& table : item.tables) message.put(table.first).put_list(table.pages);
  }
}

void read(MessageReader& message, ReceivedBatch& batch) {
  batch.items.resize(message.get<size_t>());
  for (BatchItem& item : batch.items) {
    item = message.get<BatchItem>();
    item.logit_bias = batch.biases.emplace_back(message.get_list<LogitBias>());
    for (auto* list : {&item.tokens, &item.prompt, &item.output, &item.scored}) {
      *list = batch.numbers.emplace_back(message.get_list<int32_t>());
    }
    std::vector<BlockTable>& tables = batch.tables.emplace_back(item.tables.size());
    for (BlockTable& table : tables) table = {message.get<int64_t>(), message.get_list<int32_t>()};
    item.tables = tables;
  }
}

void write(MessageWriter& message, const StepMetadata& metadata) {
  message.put_list(metadata.shapes).put(metadata.scored_rows.size());
  for (const std::vector<int64_t>& round : metadata.scored_rows) message.put_list(round);
}

void read(MessageReader& message, StepMetadata& metadata) {
  metadata.shapes = message.get_list<StepShape>();
  metadata.scored_rows.resize(message.get<size_t>());
  for (std::vector<int64_t>& round : metadata.scored_rows) round = message.get_list<int64_t>();
}

void write(MessageWriter& message, const Request& request) {
  const auto& [prompt, max_tokens, sampling, ignore_eos, logit_bias, prompt_logprobs, cache_scope, grammar] = request;
  message.put_list(prompt).put(max_tokens).put(sampling).put(ignore_eos).put_list(logit_bias).put(prompt_logprobs);
  write_grammar(message.put_list(cache_scope), grammar.get());
}

void read(MessageReader& message, Request& request) {
  request = {message.get_list<TokenId>(), message.get<int64_t>(),        message.get<SamplingParams>(),
             message.get<bool>(),         message.get_list<LogitBias>(), message.get<bool>(),
             message.get_text(),          read_grammar(message)};
}

void write(MessageWriter& message, const std::vector<SampledToken>& tokens) {
  message.put(tokens.size());
  for (const SampledToken& token : tokens) write_token(message, token);
}

void read(MessageReader& message, std::vector<SampledToken>& tokens) {
  tokens.resize(message.get<size_t>());
  for (SampledToken& token : tokens) token = read_token(message);
}

void write(MessageWriter& message, const std::vector<PromptScores>& scores) {
  message.put(scores.size());
  for (const PromptScores& each : scores) write(message.put(each.request), each.tokens);
}

void read(MessageReader& message, std::vector<PromptScores>& scores) {
  scores.resize(message.get<size_t>());
  for (PromptScores& each : scores) {
    each.request = message.get<RequestId>();
    read(message, each.tokens);
  }
}

void write(MessageWriter& message, const StepResult& result) {
  message.put_list(result.started).put(result.outputs.size());
  for (const Output& output : result.outputs) write_token(message.put(output.request).put(output.finish), output.token);
  write(message, result.prompt_scores);
}

void read(MessageReader& message, StepResult& result) {
  result.started = message.get_list<RequestStart>();
  result.outputs.resize(message.get<size_t>());
  for (Output& output : result.outputs) {
    output.request = message.get<RequestId>();
    output.finish = message.get<std::optional<FinishReason>>();
    output.token = read_token(message);
  }
  read(message, result.prompt_scores);
}

}  // namespace tilewright
