#include "engine/run/step.h"

#include <algorithm>
#include <cstring>

#include "ops/small/sample/operands.h"

namespace tilewright {
namespace {

constexpr int64_t kSectionAlignment = 16;
constexpr int64_t kWordBytes = sizeof(int32_t);

template <class T>
void put(const Tensor& tensor, int64_t index, T value) {
  std::memcpy(tensor.as<std::byte>() + index * sizeof(T), &value, sizeof(T));
}

void pack_tokens(const Step& host, const BatchItem& item, int64_t first_row) {
  for (int64_t i = 0; i < std::ssize(item.tokens); ++i) {
    put<int32_t>(host.token_ids, first_row + i, item.tokens[i]);
    put<int32_t>(host.positions, first_row + i, item.rope_offset + item.first_position + i);
  }
}

void pack_caches(const Step& host, const BatchItem& item, ItemPlace place, const EngineLimits& limits) {
  put<int32_t>(host.kv_lens, place.sequence, item.end_position());
  put<int32_t>(host.state_in, place.sequence, item.state_in);
  put<int32_t>(host.state_out, place.sequence, item.state_out);
  for (size_t table = 0; table < host.tables.size(); ++table) {
    const auto& [slot_mapping, block_table] = host.tables[table];
    for (int64_t i = 0; i < std::ssize(item.tokens); ++i) {
      put<int32_t>(slot_mapping, place.row + i, item.slot_of(item.first_position + i, limits.page, table));
    }
    const BlockTable& own = item.tables[table];
    const auto pages = std::span(own.pages).first(limits.pages_for(item.end_position()) - own.first);
    std::memcpy(block_table.address(place.sequence, own.first), pages.data(), pages.size_bytes());
  }
}

// Only decode steps are padded, so a row is also a sequence.
void pack_padding(const Step& host, int64_t row) {
  put<int32_t>(host.q_starts, row + 1, row + 1);
  put<int32_t>(host.state_in, row, kNoSlot);
  put<int32_t>(host.state_out, row, kNoSlot);
  put<int32_t>(host.penalty_rows, row, kNoPenaltyRow);
  for (const StepPages& table : host.tables) put<int32_t>(table.slot_mapping, row, kNoSlot);
}

void pack_sampling(const Step& host, const BatchItem& item, int64_t draw, int64_t row, bool penalizes) {
  put<int32_t>(host.logits_indices, draw, row);
  put<float>(host.temperatures, draw, item.sampling.temperature);
  put<int32_t>(host.top_k, draw, item.sampling.top_k);
  put<float>(host.top_p, draw, item.sampling.top_p);
  put<int64_t>(host.seeds, draw, item.sampling.seed);
  put<int32_t>(host.sample_positions, draw, item.end_position());
  put<float>(host.min_p, draw, item.sampling.min_p);
  put<int32_t>(host.penalty_rows, draw, penalizes ? item.penalty_row : kNoPenaltyRow);
  put<int32_t>(host.top_counts, draw, item.sampling.top_logprobs);
  put<float>(host.penalties, draw * sample::kPenaltyKinds + sample::kRepetition, item.sampling.repetition_penalty);
  put<float>(host.penalties, draw * sample::kPenaltyKinds + sample::kPresence, item.sampling.presence_penalty);
  put<float>(host.penalties, draw * sample::kPenaltyKinds + sample::kFrequency, item.sampling.frequency_penalty);
}

// Sequences keep their order from step to step, so there is one run until some of them leave.
void copy_pending_samples(const Batch& batch, std::span<const ItemPlace> places, const Tensor& drawn,
                          const Tensor& token_ids, const Queue& queue) {
  for (auto first = batch.begin(); first != batch.end();) {
    if (!first->pending_sample) {
      ++first;
      continue;
    }
    int64_t count = 1;
    while (first + count != batch.end() && first[count].pending_sample == *first->pending_sample + count) ++count;
    queue.device->copy_within_device(token_ids.address(places[first - batch.begin()].row),
                                     drawn.address(*first->pending_sample), count * sizeof(TokenId), queue.stream);
    first += count;
  }
}

}  // namespace

StepUploader::StepUploader(ModelBuilder& builder)
    : limits_(builder.limits()),
      rule_(builder.expansion_rule()),
      group_(builder.group_index()),
      token_counts_(builder.token_counts()),
      masks_(builder.pools().tables),
      packed_(builder.scratch("step", DType::int32, {largest_words()})) {}

// A sequence has one row for all its block tables, which overlap. Each ends at the sequence's last page, and has only
// the entries before that which the step sees, so the next begins just that many columns later.
std::vector<int64_t> StepUploader::table_offsets(const StepShape& sizes) const {
  const int64_t queries = sizes.tokens == sizes.sequences ? 1 : sizes.tokens;
  std::vector<int64_t> offsets{0};
  for (const LocalMask& mask : std::span(masks_).subspan(1)) {
    offsets.push_back(offsets.back() + std::min(mask.max_pages(queries, limits_), sizes.table_width));
  }
  return offsets;
}

StepUploader::Packing StepUploader::lay_out(const StepShape& sizes, std::byte* base) const {
  Packing layout;
  const auto next = [&](DType dtype, std::initializer_list<int64_t> shape) {
    const Tensor tensor = Tensor::dense(base == nullptr ? nullptr : base + layout.bytes, dtype, shape);
    layout.bytes += round_up(tensor.extent_bytes(), kSectionAlignment);
    return tensor;
  };
  layout.step = {.token_ids = next(DType::int32, {sizes.tokens}),
                 .positions = next(DType::int32, {sizes.tokens}),
                 .q_starts = next(DType::int32, {sizes.sequences + 1}),
                 .kv_lens = next(DType::int32, {sizes.sequences}),
                 .state_in = next(DType::int32, {sizes.sequences}),
                 .state_out = next(DType::int32, {sizes.sequences}),
                 .logits_indices = next(DType::int32, {sizes.sampled}),
                 .temperatures = next(DType::fp32, {sizes.sampled}),
                 .top_k = next(DType::int32, {sizes.sampled}),
                 .top_p = next(DType::fp32, {sizes.sampled}),
                 .min_p = next(DType::fp32, {sizes.sampled}),
                 .seeds = next(DType::int64, {sizes.sampled}),
                 .sample_positions = next(DType::int32, {sizes.sampled}),
                 .penalty_rows = next(DType::int32, {sizes.sampled}),
                 .top_counts = next(DType::int32, {sizes.sampled}),
                 .penalties = next(DType::fp32, {sizes.sampled, sample::kPenaltyKinds}),
                 .token_counts = next(DType::int32, {token_counts_})};
  const std::vector<int64_t> offsets = table_offsets(sizes);
  layout.step.tables.resize(offsets.size());
  for (StepPages& table : layout.step.tables) table.slot_mapping = next(DType::int32, {sizes.tokens});
  // Last, so that their growing width moves nothing else.
  const Tensor rows = next(DType::int32, {sizes.sequences, offsets.back() + sizes.table_width});
  for (size_t table = 0; base != nullptr && table < offsets.size(); ++table) {
    layout.step.tables[table].block_table = rows.slice(1, offsets[table], sizes.table_width);
  }
  return layout;
}

int64_t StepUploader::largest_words() const {
  // With no more tokens than sequences it would pass for a decode step, whose tables are narrower.
  const int64_t tokens = std::max(limits_.step_tokens, limits_.sequences + 1);
  const StepShape largest{tokens, limits_.sequences, limits_.sequences, limits_.pages_for(limits_.context)};
  return lay_out(largest, nullptr).bytes / kWordBytes + ExpandedPart::max_words(rule_, limits_);
}

std::vector<ItemPlace> StepUploader::places_of(const Batch& batch) const {
  std::vector<ItemPlace> places(batch.size());
  ItemPlace next{0, 0};
  for (const bool expanded : {false, true}) {
    for (size_t i = 0; i < batch.size(); ++i) {
      if (expands(batch[i]) != expanded) continue;
      places[i] = next;
      next = {next.sequence + 1, next.row + std::ssize(batch[i].tokens)};
    }
  }
  return places;
}

Step StepUploader::on_device(std::span<const StepShape> shapes, const Queue& queue) const {
  Step step = lay_out(shapes[group_], packed_.as<std::byte>()).step;
  step.queue = queue;
  for (const StepShape& shape : shapes) {
    step.group_tokens.push_back(shape.tokens);
    step.group_sampled.push_back(shape.sampled);
  }
  return step;
}

ExpandedPart StepUploader::upload(const Batch& batch, const StepShape& shape, const PinnedBuffer& staging,
                                  const Tensor& drawn, const Queue& queue) const {
  const auto [host, bytes] = lay_out(shape, staging.data());
  if (bytes > largest_bytes()) fail(ErrorKind::internal, "the batch exceeds the engine's limits");
  std::memset(staging.data(), 0, bytes);

  const std::vector<ItemPlace> places = places_of(batch);
  std::vector<const BatchItem*> expanded_items;
  int64_t rows = 0, draws = 0;
  // A CUDA graph draws before the masks are known. That draw is overwritten, so it must not count its tokens.
  const bool penalizes = !needs_masks(batch);
  for (size_t i = 0; i < batch.size(); ++i) {
    const BatchItem& item = batch[i];
    const auto [sequence, row] = places[i];
    const int64_t end_row = row + std::ssize(item.tokens);
    pack_tokens(host, item, row);
    pack_caches(host, item, places[i], limits_);
    put<int32_t>(host.q_starts, sequence + 1, end_row);
    if (item.samples) pack_sampling(host, item, draws++, end_row - 1, penalizes);
    if (expands(item)) expanded_items.push_back(&item);
    rows += std::ssize(item.tokens);
  }
  for (int64_t row = rows; row < shape.tokens; ++row) pack_padding(host, row);

  std::vector<int32_t> words;
  const Tensor rest = packed_.slice(0, bytes / kWordBytes, (largest_bytes() - bytes) / kWordBytes);
  ExpandedPart expanded = ExpandedPart::of(expanded_items, rule_, limits_.page, words, rest);
  std::ranges::copy(std::as_bytes(std::span(words)), staging.data() + bytes);
  for (int64_t i = 0; i < token_counts_; ++i) put<int32_t>(host.token_counts, i, shape.tokens - expanded.tokens);
  queue.device->start_copy_to_device(packed_.data, staging.data(), bytes + words.size() * kWordBytes, queue.stream);
  const Tensor token_ids = lay_out(shape, packed_.as<std::byte>()).step.token_ids;
  copy_pending_samples(batch, places, drawn, token_ids, queue);
  return expanded;
}

}  // namespace tilewright
