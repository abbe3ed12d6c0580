#include "engine/layers/lm_head.h"

#include <algorithm>

#include "engine/collectives/communicators.h"
#include "engine/layers/basic.h"
#include "engine/layers/views.h"
#include "ops/small/embedding/operands.h"
#include "ops/small/softcap/operands.h"

namespace tilewright {
namespace {

// So that every rank has the same GEMM, the last shards overlap their neighbours if the ranks don't divide it.
Range vocabulary_shard(int64_t vocabulary, int64_t ranks, int64_t rank) {
  const int64_t count = ceil_div(vocabulary, ranks);
  return {std::min(rank * count, vocabulary - count), count};
}

// `embedding` copies 16-bit values whatever they mean, so it copies fp32 as twice as many.
Tensor as_halves(Tensor floats) {
  floats.dtype = DType::bf16;
  floats.shape[1] *= 2;
  floats.strides[0] *= 2;
  return floats;
}

int64_t rows_of_all_groups(const ModelBuilder& builder) {
  return builder.limits().logit_rows * builder.parallelism().attention_groups();
}

}  // namespace

LmHead::LmHead(ModelBuilder& builder, const std::string& module, int64_t vocabulary, int64_t hidden, float softcap)
    : ranks_(builder.all_ranks()),
      vocabulary_(vocabulary),
      convert_(builder, hidden),
      gather_(gather_rows(builder, hidden)),
      projection_(
          builder,
          {projection(builder, module, vocabulary, hidden, ModuleKind::head)
               .with_rows(vocabulary_shard(vocabulary, ranks_.ranks, ranks_.rank))},
          {.max_rows = rows_of_all_groups(builder), .out_dtype = DType::fp32, .launched = Launched::for_sampled_rows}),
      gathered_(builder.scratch("sampled rows", builder.dtype(), {rows_of_all_groups(builder), hidden})),
      logits_(builder.scratch("logits", DType::fp32, {builder.limits().logit_rows, vocabulary})),
      softcap_(softcap) {
  const int64_t rows = builder.limits().logit_rows;
  if (softcap != 0) apply_softcap_ = &builder.operation("softcap", {{"rows", rows}, {"vocab", vocabulary}});
  if (ranks_.ranks == 1) return;
  const int64_t width = vocabulary_shard(vocabulary, ranks_.ranks, 0).count;
  own_shard_ = &builder.scratch("own logits", DType::fp32, {rows_of_all_groups(builder), width});
  all_shards_ = &builder.scratch("parts of logits", DType::fp32, {ranks_.ranks * rows, width});
  copy_shard_ = &builder.operation(
      "embedding",
      {{"tokens", rows}, {"hidden", 2 * width}, {"align", vocabulary % ranks_.ranks == 0 ? 0 : sizeof(float)}});
  arange_ = &builder.arange(rows);
}

Tensor LmHead::operator()(const Step& step, const Tensor& x) const {
  Tensor rows = x;
  if (step.sampled() != step.tokens()) {
    rows = convert_.rows_of({gathered_, step.group_sampled});
    gather_.launch(step.queue,
                   {{embedding::kIds, step.logits_indices}, {embedding::kTable, x}, {embedding::kOut, rows}});
  }
  return (*this)(step.queue, rows, step.group_sampled);
}

Tensor LmHead::operator()(const Queue& queue, const Tensor& rows, std::span<const int64_t> group_rows) const {
  const Tensor logits = rows_for(logits_, rows);
  if (ranks_.ranks == 1) {
    projection_(queue, rows, logits);
  } else if (std::ranges::max(group_rows) != 0) {
    project_sharded(queue, rows, group_rows, logits);
  }
  if (apply_softcap_ != nullptr) apply_softcap_->launch(queue, {{softcap::kLogits, logits}}, softcap_);
  return logits;
}

void LmHead::project_sharded(const Queue& queue, const Tensor& rows, std::span<const int64_t> group_rows,
                             const Tensor& logits) const {
  Tensor all_rows = rows;
  if (group_rows.size() > 1) {
    const HiddenStates gathered{gathered_, group_rows};
    void* place = convert_.rows_of(gathered).data;
    if (rows.shape[0] != 0 && rows.data != place) {
      queue.device->copy_within_device(place, rows.data, rows.extent_bytes(), queue.stream);
    }
    all_rows = convert_.rows_of(convert_(queue, gathered, Layout::replicated));
  }
  projection_(queue, all_rows, rows_for(*own_shard_, all_rows));

  const int64_t count = rows.shape[0];
  std::vector<Tensor> sent, received;
  for (int64_t rank = 0; rank < ranks_.ranks; ++rank) {
    sent.push_back(convert_.rows_of({*own_shard_, group_rows}, Layout::grouped, rank));
    received.push_back(all_shards_->slice(0, rank * count, count));
  }
  queue.comms->all_to_all(Scope::all, sent, received, queue.stream);
  for (int64_t rank = 0; rank < ranks_.ranks; ++rank) {
    const Range part = vocabulary_shard(vocabulary_, ranks_.ranks, rank);
    copy_shard_->launch(queue, {{embedding::kIds, rows_for(*arange_, rows)},
                                {embedding::kTable, as_halves(received[rank])},
                                {embedding::kOut, as_halves(logits.slice(1, part.first, part.count))}});
  }
}

}  // namespace tilewright
