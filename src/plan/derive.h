#pragma once

#include <array>
#include <string>
#include <string_view>

#include "plan/op.h"

// From a call's tensors to its problem, by the op's declaration. `settings` is like "block=64,m=128": they win over the
// tensors, and a run-time size among them is the plan's bound.
namespace tilewright {

// An operand or a size is missing, or a tensor has a wrong dtype.
class WrongType : public Error {
 public:
  explicit WrongType(const std::string& message) : Error(ErrorKind::invalid_input, message) {}
};

struct Derived {
  Problem problem;
  std::string keys;   // as settings: all that the plan fixes, defaults included
  std::string sizes;  // as settings: the run-time sizes
  // By position; null where the problem has no such operand.
  std::array<const OperandForm*, kMaxOperands> forms{};
  // Those of the call. An output that it left out has the layout to allocate, and no data.
  std::array<Tensor, kMaxOperands> tensors;
};

// Throws, naming the operand and the one that it disagrees with. Strides and addresses are left to the launch.
Derived derive(const Op& op, std::string_view settings, const Call& call, const Target& target);

// The layout keys that `settings` leaves out, as settings. The call may be partial, and nothing is checked.
std::string derive_layout(const Op& op, std::string_view settings, const Call& call);

}  // namespace tilewright
