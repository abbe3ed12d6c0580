#pragma once

#include <algorithm>
#include <climits>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The one declaration of an op's arguments, in its operands.h. A problem's Signature follows from it, and so do the
// problem that suits a call's tensors, the C API's generic calls and Python's checks.
namespace tilewright {

enum class Access { read, write, update };

// How the problem's `align` applies to an operand's address and strides.
enum class Aligned {
  no,
  bytes,
  values,  // to as many values as `align` bytes of the problem's `dtype` hold
  fully,   // to 16 bytes, whatever `align` is
};

// One form of an operand. Of those at a position, a problem has the first whose condition holds, or else none.
struct OperandForm {
  int position;
  std::string_view name;
  std::string_view dtype;  // a type, or a key that names one
  std::string_view shape;  // DimExpressions, between spaces
  Access access;
  std::string_view condition;  // see `holds`
  Aligned alignment = Aligned::no;
  bool is_ordered_by_scales = false;  // with scales=column, its last two dimensions are column-major
  unsigned in_place_of = 0;           // a bit for each input that this output may be, element for element

  OperandForm only(std::string_view when) const { return with(&OperandForm::condition, when); }
  OperandForm aligned(Aligned unit = Aligned::bytes) const { return with(&OperandForm::alignment, unit); }
  OperandForm ordered_by_scales() const { return with(&OperandForm::is_ordered_by_scales, true); }
  OperandForm may_be(int input) const { return with(&OperandForm::in_place_of, in_place_of | 1U << input); }

 private:
  template <class Field>
  OperandForm with(Field OperandForm::* field, Field value) const {
    OperandForm changed = *this;
    changed.*field = value;
    return changed;
  }
};

inline OperandForm reads(int position, std::string_view name, std::string_view dtype, std::string_view shape) {
  return {position, name, dtype, shape, Access::read};
}

inline OperandForm writes(int position, std::string_view name, std::string_view dtype, std::string_view shape) {
  return {position, name, dtype, shape, Access::write};
}

inline OperandForm updates(int position, std::string_view name, std::string_view dtype, std::string_view shape) {
  return {position, name, dtype, shape, Access::update};
}

// A size that varies from call to call. Where its condition fails, the problem fixes it.
struct SizeForm {
  std::string_view name;
  std::string_view condition;
};

struct ScalarForm {
  std::string_view name;
  std::string_view fallback;  // what a caller's zero means, if not zero
  float replaces_zero = 0;    // for kernels that don't apply the fallback themselves
  bool may_be_negative = true;
};

// Each list is in the order of its enum in operands.h.
struct Declaration {
  std::vector<OperandForm> operands;
  std::vector<SizeForm> sizes;
  std::vector<ScalarForm> scalars;
  // The op's struct in the C API has its scalars before this operand, so that it can grow at its end. By default they
  // come last.
  int scalars_before = INT_MAX;

  int operand_count() const { return operands.back().position + 1; }
  // Places among all of the arguments.
  int place_of_operand(int position) const {
    return position < scalars_before ? position : position + static_cast<int>(scalars.size());
  }
  int place_of_scalar(int index) const { return std::min(scalars_before, operand_count()) + index; }
};

// A term is a number, a key or a run-time size. An extent is terms joined by +, * or a / that rounds up, from left
// to right. `operation` is the last sign.
struct DimExpression {
  static std::vector<DimExpression> all_of(std::string_view shape);
  int64_t extent(const std::function<int64_t(std::string_view name)>& value_of) const;

  std::string_view text, left, right;
  char operation = 0;
};

// "key=value" or "key!=value". The value `fp8` stands for each FP8 type, `packed` for each 4-bit format, and the key
// `op` for the op's name.
struct Clause {
  static std::vector<Clause> all_of(std::string_view condition);
  bool names_one_value() const { return !negated && value != "fp8" && value != "packed"; }

  std::string_view key, value;
  bool negated = false;
};

// Whether all of a condition's clauses hold. They lie between spaces, and one whose key has no value yet holds.
using KeyLookup = std::function<std::optional<std::string>(std::string_view key)>;
bool holds(std::string_view condition, const KeyLookup& value_of);

}  // namespace tilewright
