#include "engine/collectives/links.h"

namespace tilewright {

Communicator& Links::count(Scope scope, Collective collective, std::span<const Tensor> tensors) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.elements() * size_of(tensor.dtype);
  traffic.count(collective, bytes);
  return scope == Scope::all ? *all_ : *group_;
}

void Links::all_reduce(Scope scope, const Tensor& values, Stream stream) {
  count(scope, Collective::all_reduce, {&values, 1}).all_reduce(values, stream);
}

void Links::reduce_scatter(Scope scope, std::span<const Tensor> parts, Stream stream) {
  count(scope, Collective::reduce_scatter, parts).reduce_scatter(parts, stream);
}

void Links::all_gather(Scope scope, std::span<const Tensor> parts, Stream stream) {
  count(scope, Collective::all_gather, parts).all_gather(parts, stream);
}

void Links::all_to_all(Scope scope, std::span<const Tensor> sent, std::span<const Tensor> received, Stream stream) {
  count(scope, Collective::all_to_all, received).all_to_all(sent, received, stream);
}

}  // namespace tilewright
