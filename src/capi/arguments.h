#pragma once

#include <tilewright/tilewright.h>

#include <array>
#include <string_view>

#include "plan/op.h"

namespace tilewright::capi {

// The position in an array of tw_arg of an op's first operand.
constexpr int kFirstOperand = 1;

// A Call, and the views that it points to, read from an array of tw_arg or from a typed struct, which has the same
// layout. It allocates only to throw.
class Arguments {
 public:
  Arguments(const Op& op, std::string_view function, const void* args);
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;

  // Only a launch needs them.
  void read_scalars();
  Call& call() { return call_; }

 private:
  const Declaration& declared_;
  std::string_view function_;
  std::array<tw_arg, kFirstOperand + kMaxOperands + kMaxScalars> words_;
  std::array<Tensor, kMaxOperands> tensors_;
  Call call_;
};

}  // namespace tilewright::capi
