#include "engine/layers/logits_head.h"

#include <algorithm>

#include "engine/collectives/links.h"
#include "engine/layers/basic.h"
#include "engine/layers/views.h"
#include "ops/small/embedding/operands.h"

namespace tilewright {
namespace {

// So that every rank has the same product, the last ones overlap their neighbours where the parts aren't equal.
Range part_of_vocabulary(int64_t vocabulary, int64_t ranks, int64_t rank) {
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

int64_t rows_of_all_groups(const Blueprint& blueprint) {
  return blueprint.limits().logit_rows * blueprint.parallelism().attention_groups();
}

}  // namespace

LogitsHead::LogitsHead(Blueprint& blueprint, const std::string& module, int64_t vocabulary, int64_t hidden)
    : ranks_(blueprint.all_ranks()),
      vocabulary_(vocabulary),
      convert_(blueprint, hidden),
      gather_(gather_rows(blueprint, hidden)),
      projection_(blueprint,
                  {WeightSource::whole(module + ".weight", {vocabulary, hidden})
                       .with_rows(part_of_vocabulary(vocabulary, ranks_.ranks, ranks_.rank))},
                  {rows_of_all_groups(blueprint), DType::fp32}),
      gathered_(blueprint.scratch("sampled rows", blueprint.dtype(), {rows_of_all_groups(blueprint), hidden})),
      logits_(blueprint.scratch("logits", DType::fp32, {blueprint.limits().logit_rows, vocabulary})) {
  if (ranks_.ranks == 1) return;
  const int64_t rows = blueprint.limits().logit_rows;
  const int64_t width = part_of_vocabulary(vocabulary, ranks_.ranks, 0).count;
  own_part_ = &blueprint.scratch("own logits", DType::fp32, {rows_of_all_groups(blueprint), width});
  all_parts_ = &blueprint.scratch("parts of logits", DType::fp32, {ranks_.ranks * rows, width});
  place_ = &blueprint.operation(fmt::format("embedding:tokens={},hidden={},align={}", rows, 2 * width,
                                            vocabulary % ranks_.ranks == 0 ? 0 : sizeof(float)));
  counting_ = &blueprint.counting(rows);
}

Tensor LogitsHead::operator()(const Step& step, const Tensor& x) const {
  Tensor rows = x;
  if (step.sampled() != step.tokens()) {
    rows = convert_.rows_of({gathered_, step.group_sampled});
    gather_.launch(step.queue, {{embedding::kIds, step.sampled_rows}, {embedding::kTable, x}, {embedding::kOut, rows}});
  }
  return (*this)(step.queue, rows, step.group_sampled);
}

Tensor LogitsHead::operator()(const Queue& queue, const Tensor& rows, std::span<const int64_t> group_rows) const {
  const Tensor logits = rows_for(logits_, rows);
  if (ranks_.ranks == 1) {
    projection_(queue, rows, logits);
  } else if (std::ranges::max(group_rows) != 0) {
    project_in_parts(queue, rows, group_rows, logits);
  }
  return logits;
}

void LogitsHead::project_in_parts(const Queue& queue, const Tensor& rows, std::span<const int64_t> group_rows,
                                  const Tensor& logits) const {
  Tensor all_rows = rows;
  if (group_rows.size() > 1) {
    const Activation gathered{gathered_, group_rows};
    void* place = convert_.rows_of(gathered).data;
    if (rows.shape[0] != 0 && rows.data != place) {
      queue.device->copy_within_device(place, rows.data, rows.extent_bytes(), queue.stream);
    }
    all_rows = convert_.rows_of(convert_(queue, gathered, Layout::replicated));
  }
  projection_(queue, all_rows, rows_for(*own_part_, all_rows));

  const int64_t count = rows.shape[0];
  std::vector<Tensor> sent, received;
  for (int64_t rank = 0; rank < ranks_.ranks; ++rank) {
    sent.push_back(convert_.rows_of({*own_part_, group_rows}, Layout::grouped, rank));
    received.push_back(all_parts_->slice(0, rank * count, count));
  }
  queue.links->all_to_all(Scope::all, sent, received, queue.stream);
  for (int64_t rank = 0; rank < ranks_.ranks; ++rank) {
    const Range part = part_of_vocabulary(vocabulary_, ranks_.ranks, rank);
    place_->launch(queue, {{embedding::kIds, rows_for(*counting_, rows)},
                           {embedding::kTable, as_halves(received[rank])},
                           {embedding::kOut, as_halves(logits.slice(1, part.first, part.count))}});
  }
}

}  // namespace tilewright
