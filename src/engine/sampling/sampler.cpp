#include "engine/sampling/sampler.h"

#include <algorithm>

#include "ops/small/sample/operands.h"
#include "templates/small/sample_args.h"

namespace tilewright {
namespace {

std::vector<int32_t> counts_of(const BatchItem& item, int64_t vocabulary) {
  std::vector<int32_t> counts(vocabulary);
  for (const TokenId id : item.prompt) counts.at(id) = sample::kOnlyInPrompt;
  for (const TokenId id : item.output) counts.at(id) = std::max(counts.at(id), 0) + 1;
  return counts;
}

std::vector<float> biases_of(const BatchItem& item, int64_t vocabulary) {
  std::vector<float> biases(vocabulary);
  for (const auto& [id, bias] : item.logit_bias) biases.at(id) = bias;
  return biases;
}

template <class T>
void set_row(const Tensor& table, int64_t row, const std::vector<T>& values, const Queue& queue) {
  queue.device->copy_to_device(table.address(row), values.data(), values.size() * sizeof(T), queue.stream);
}

const Operation& sample_operation(ModelBuilder& builder, int64_t vocabulary, bool is_masked) {
  return builder.operation("sample", {{"rows", builder.limits().sequences},
                                      {"vocab", vocabulary},
                                      {"min_p", true},
                                      {"penalties", true},
                                      {"top", kMaxTopLogprobs},
                                      {"spread", true},
                                      {"mask", is_masked}});
}

}  // namespace

Sampler::Sampler(ModelBuilder& builder, int64_t vocabulary)
    : sample_(sample_operation(builder, vocabulary, false)),
      masked_sample_(sample_operation(builder, vocabulary, true)),
      biases_(builder.scratch("logit biases", DType::fp32, {builder.limits().sequences, vocabulary})),
      counts_(builder.scratch("counts of tokens", DType::int32, {builder.limits().sequences, vocabulary})),
      masks_(builder.scratch("token masks", DType::int32,
                             {builder.limits().sequences, ceil_div(vocabulary, tw::sample::kMaskBits)})),
      results_(builder, "sampled tokens", builder.limits().sequences) {}

void Sampler::fill_penalty_rows(const Batch& batch, const Queue& queue) const {
  for (const BatchItem& item : batch) {
    if (!item.starts || item.penalty_row == kNoPenaltyRow) continue;
    set_row(biases_, item.penalty_row, biases_of(item, biases_.shape[1]), queue);
    set_row(counts_, item.penalty_row, counts_of(item, counts_.shape[1]), queue);
  }
}

void Sampler::launch(const Step& step, const Tensor& logits) const { launch(sample_, step, logits, std::nullopt); }

void Sampler::launch_masked(const Step& step, const Tensor& logits, const Batch& batch, const TokenMasks& masks,
                            const PinnedBuffer& staging) const {
  const int64_t rows = step.sampled(), words = words_per_mask();
  if (std::ssize(masks) != words * std::ranges::count(batch, true, &BatchItem::is_masked)) {
    fail(ErrorKind::internal, "the masks don't belong to the step that was started");
  }
  const std::span staged(reinterpret_cast<uint32_t*>(staging.data()), rows * words);
  const std::span penalty_rows(reinterpret_cast<int32_t*>(staging.data()) + staged.size(), rows);
  std::ranges::fill(staged, ~uint32_t{0});
  std::ranges::fill(penalty_rows, kNoPenaltyRow);
  int64_t row = 0, used = 0;
  for (const BatchItem& item : batch) {
    if (!item.samples) continue;
    if (item.is_masked) std::copy_n(&masks[words * used++], words, &staged[row * words]);
    penalty_rows[row++] = item.penalty_row;
  }
  const Queue& queue = step.queue;
  queue.device->start_copy_to_device(masks_.data, staged.data(), staged.size_bytes(), queue.stream);
  queue.device->start_copy_to_device(step.penalty_rows.data, penalty_rows.data(), penalty_rows.size_bytes(),
                                     queue.stream);
  launch(masked_sample_, step, logits, masks_.slice(0, 0, rows));
}

void Sampler::launch(const Operation& operation, const Step& step, const Tensor& logits,
                     const std::optional<Tensor>& masks) const {
  using namespace sample;
  const int64_t rows = step.sampled();
  operation.launch(step.queue, {{kLogits, logits},
                                {kTemperatures, step.temperatures},
                                {kTopK, step.top_k},
                                {kTopP, step.top_p},
                                {kMinP, step.min_p},
                                {kSeeds, step.seeds},
                                {kPositions, step.sample_positions},
                                {kPenalties, step.penalties},
                                {kSlots, step.penalty_rows},
                                {kBiases, biases_},
                                {kCounts, counts_},
                                {kTopCounts, step.top_counts},
                                {kTokens, results_.tokens(rows)},
                                {kLogprobs, results_.logprobs(rows)},
                                {kTopTokens, results_.top_tokens(rows)},
                                {kTopLogprobs, results_.top_logprobs(rows)},
                                {kMasks, masks}});
}

int64_t Sampler::result_words(const Batch& batch) const {
  const int64_t rows = std::ranges::count(batch, true, &BatchItem::samples);
  const auto lists_top = [](const BatchItem& item) { return item.sampling.top_logprobs > 0; };
  return rows == 0 ? 0 : results_.words_for(rows, std::ranges::any_of(batch, lists_top));
}

std::vector<SampledToken> Sampler::read(const Batch& batch, std::span<const int32_t> words) const {
  std::vector<SampledToken> tokens;
  tokens.reserve(batch.size());
  for (const BatchItem& item : batch) {
    if (item.samples) tokens.push_back(results_.read(words, std::ssize(tokens), item.sampling.top_logprobs));
  }
  return tokens;
}

}  // namespace tilewright
