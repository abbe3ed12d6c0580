#include "engine/layers/layout_converter.h"

#include <numeric>

#include "engine/collectives/communicators.h"
#include "engine/layers/basic.h"
#include "ops/small/scale_add/operands.h"

namespace tilewright {
namespace {

Scope scope_of(Layout layout) { return layout == Layout::replicated ? Scope::all : Scope::group; }

}  // namespace

LayoutConverter::LayoutConverter(ModelBuilder& builder, int64_t hidden)
    : ranks_(builder.all_ranks().ranks),
      group_ranks_(builder.attention_group().ranks),
      rank_(builder.all_ranks().rank) {
  if (ranks_ == 1 || !builder.limits().deterministic || builder.platform() == Platform::cpu) return;
  const int64_t rows = ceil_div(builder.limits().step_tokens, group_ranks_);
  add_ = &scale_add_op(builder, rows, hidden);
  partial_sums_ = &builder.scratch("terms of a sum", builder.dtype(), {ranks_ * rows, hidden});
}

Tensor LayoutConverter::rows_of(const HiddenStates& x, Layout layout, int64_t rank) const {
  const auto rows_before = [&](size_t group) {
    return std::reduce(x.group_rows.begin(), x.group_rows.begin() + group);
  };
  if (layout == Layout::replicated) return x.buffer.slice(0, 0, rows_before(x.group_rows.size()));
  const int64_t group = rank / group_ranks_;
  const Range part = layout == Layout::grouped ? Range{0, x.group_rows[group]}
                                               : even_partition(x.group_rows[group], group_ranks_, rank % group_ranks_);
  return x.buffer.slice(0, rows_before(group) + part.first, part.count);
}

Range LayoutConverter::holders(Layout layout) const {
  const int64_t count = layout == Layout::replicated ? ranks_ : layout == Layout::grouped ? group_ranks_ : 1;
  return {rank_ / count * count, count};
}

std::vector<Tensor> LayoutConverter::shards_of(const HiddenStates& x, Layout layout) const {
  const Range ranks = holders(layout);
  std::vector<Tensor> parts(ranks.count);
  for (int64_t i = 0; i < ranks.count; ++i) parts[i] = rows_of(x, Layout::scattered, ranks.first + i);
  return parts;
}

void LayoutConverter::reduce_scatter(const Queue& queue, const HiddenStates& x) const {
  const std::vector<Tensor> parts = shards_of(x, x.layout);
  if (add_ == nullptr) return queue.comms->reduce_scatter(scope_of(x.layout), parts, queue.stream);
  const Tensor sum = rows_of(x, Layout::scattered, rank_);
  std::vector<Tensor> terms(parts.size());
  for (int64_t i = 0; i < std::ssize(terms); ++i) terms[i] = partial_sums_->slice(0, i * sum.shape[0], sum.shape[0]);
  queue.comms->all_to_all(scope_of(x.layout), parts, terms, queue.stream);
  for (size_t i = 1; i < terms.size(); ++i) {
    using namespace scale_add;
    add_->launch(queue, {{kX, i == 1 ? terms[0] : sum}, {kY, terms[i]}, {kOut, sum}});
  }
}

// Layouts with as many holders are the same, as grouped and replicated are with one group. A collective is left out
// only if its tensor has no rows, which all its ranks see alike.
HiddenStates LayoutConverter::operator()(const Queue& queue, HiddenStates x, Layout to) const {
  const int64_t wanted = holders(to).count;
  const auto has_rows = [&](Layout layout) { return rows_of(x, layout, rank_).shape[0] != 0; };
  if (x.is_partial && holders(x.layout).count > 1) {
    if (holders(x.layout).count == wanted && add_ == nullptr) {
      if (has_rows(x.layout)) queue.comms->all_reduce(scope_of(x.layout), rows_of(x), queue.stream);
    } else {
      if (has_rows(x.layout)) reduce_scatter(queue, x);
      x.layout = Layout::scattered;
    }
  }
  if (holders(x.layout).count < wanted && has_rows(to)) {
    queue.comms->all_gather(scope_of(to), shards_of(x, to), queue.stream);
  }
  return {x.buffer, x.group_rows, to};
}

}  // namespace tilewright
