#include "engine/collectives/communicators.h"

#include "support/error.h"
#include "support/strings.h"

namespace tilewright {

void Communicators::require_same_on_all_ranks(std::string_view contents, std::string_view what) const {
  constexpr size_t kDigits = 15;
  const int64_t hash = std::stoll(hash_text(contents).substr(0, kDigits), nullptr, 16);
  if (min_of_all_ranks(hash) == hash) return;
  fail(ErrorKind::invalid_input, "the ranks have different {}; every machine needs the same revision of the model",
       what);
}

Communicator& Communicators::count(Scope scope, Collective collective, std::span<const Tensor> tensors) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.elements() * size_of(tensor.dtype);
  traffic.count(collective, bytes);
  return scope == Scope::all ? *all_ : *group_;
}

void Communicators::all_reduce(Scope scope, const Tensor& values, Stream stream) {
  count(scope, Collective::all_reduce, {&values, 1}).all_reduce(values, stream);
}

void Communicators::reduce_scatter(Scope scope, std::span<const Tensor> parts, Stream stream) {
  count(scope, Collective::reduce_scatter, parts).reduce_scatter(parts, stream);
}

void Communicators::all_gather(Scope scope, std::span<const Tensor> parts, Stream stream) {
  count(scope, Collective::all_gather, parts).all_gather(parts, stream);
}

void Communicators::all_to_all(Scope scope, std::span<const Tensor> sent, std::span<const Tensor> received,
                               Stream stream) {
  count(scope, Collective::all_to_all, received).all_to_all(sent, received, stream);
}

}  // namespace tilewright
