#pragma once

#include "errors.h"

namespace tilewright::python {

struct View;

// What the extension calls in PyTorch; tilewright._torch supplies it.
struct Torch {
  nb::object describe, current_stream, is_grad_enabled, increment_versions, has_tangent, forward_ad, cast, filled;
  // Unbound methods of tensors and storages, which spare each call a search of their classes.
  nb::object untyped_storage, is_neg, data_ptr, nbytes;
  // Names of attributes, interned.
  nb::object requires_grad, current_level;

  static const Torch& get();

  // An address and strides don't say all about PyTorch's tensor. This refuses one whose values are not those of the
  // memory that `view` names.
  void require_plain_memory(nb::handle tensor, const View& view, const Argument& argument) const;
  bool is_in_forward_mode() const { return nb::cast<int>(nb::getattr(forward_ad, current_level)) >= 0; }
};

}  // namespace tilewright::python
