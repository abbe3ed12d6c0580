#include <deque>
#include <map>
#include <string>
#include <vector>

#include "capi/arguments.h"
#include "capi/boundary.h"
#include "capi/handles.h"
#include "plan/derive.h"
#include "plan/registry.h"
#include "support/strings.h"

using namespace tilewright;
using capi::dereference;
using capi::guarded;
using capi::kFirstOperand;

namespace {

std::string other_fallbacks(const Op& op, const KeySpec& key) {
  if (key.fallback_for == nullptr) return "";
  std::vector<std::string> cases;
  for (const std::string_view word : op.key(key.depends_on)->choices) {
    const std::string_view fallback = key.fallback_for(word);
    if (fallback != key.fallback) cases.push_back(fmt::format("{}={}:{}", key.depends_on, word, fallback));
  }
  return join(cases, " ");
}

// An op's declaration and keys in the C API's terms. Its operands' forms come first, in their order.
class Description {
 public:
  explicit Description(const Op& op) {
    const Declaration& declared = op.declaration();
    for (const OperandForm& form : declared.operands) {
      const auto kind = std::array{TW_INPUT, TW_OUTPUT, TW_UPDATED}[static_cast<int>(form.access)];
      tw_parameter& operand = add(kind, form.name, kFirstOperand + declared.place_of_operand(form.position));
      operand.type = keep(form.dtype);
      operand.shape = keep(form.shape);
      operand.condition = keep(form.condition);
    }
    int position = kFirstOperand + declared.place_of_scalar(0);
    for (const ScalarForm& scalar : declared.scalars) {
      add(TW_SCALAR, scalar.name, position++).fallback = keep(scalar.fallback);
    }
    for (const SizeForm& size : declared.sizes) add(TW_SIZE, size.name, 0).condition = keep(size.condition);
    for (const KeySpec& key : op.schema().keys) {
      tw_parameter& added = add(TW_KEY, key.name, 0);
      added.type = std::array{"integer", "real", "list", "word"}[static_cast<int>(key.kind)];
      added.fallback = keep(key.fallback);
      added.choices = keep(join(key.choices, " "));
      added.other_fallbacks = keep(other_fallbacks(op, key));
    }
  }

  const tw_parameter* at(size_t index) const { return index < parameters_.size() ? &parameters_[index] : nullptr; }

 private:
  const char* keep(std::string_view text) { return strings_.emplace_back(text).c_str(); }

  tw_parameter& add(tw_parameter_kind kind, std::string_view name, int position) {
    return parameters_.emplace_back(
        tw_parameter{sizeof(tw_parameter), kind, position, keep(name), "", "", "", "", "", ""});
  }

  std::vector<tw_parameter> parameters_;
  std::deque<std::string> strings_;  // a deque never moves them
};

const std::map<std::string, Description, std::less<>>& descriptions() {
  static const auto kAll = [] {
    std::map<std::string, Description, std::less<>> all;
    for (const Op* op : all_ops()) all.try_emplace(std::string(op->name()), *op);
    return all;
  }();
  return kAll;
}

const Op& named(const char* op, std::string_view function) { return op_named(&dereference(op, {function, "op"})); }

class OwnedDerived : public tw_derived {
 public:
  OwnedDerived(const Op& op, Derived derived) : derived_(std::move(derived)), line_(derived_.problem.line()) {
    const Description& description = descriptions().find(op.name())->second;
    const Declaration& declared = op.declaration();
    for (int i = 0; i < kMaxOperands; ++i) {
      if (derived_.forms[i] == nullptr) continue;
      const Tensor& tensor = derived_.tensors[i];
      views_[i] = {sizeof(tw_tensor), tensor.data,         capi::to_public(tensor.dtype),
                   tensor.rank,       tensor.shape.data(), tensor.strides.data()};
      const int position = kFirstOperand + declared.place_of_operand(i);
      tensors_[position] = &views_[i];
      forms_[position] = description.at(derived_.forms[i] - declared.operands.data());
    }
    const size_t positions = kFirstOperand + declared.place_of_operand(declared.operand_count() - 1) + 1;
    static_cast<tw_derived&>(*this) = {sizeof(tw_derived),     line_.c_str(), derived_.keys.c_str(),
                                       derived_.sizes.c_str(), positions,     tensors_.data(),
                                       forms_.data()};
  }

 private:
  Derived derived_;
  std::string line_;
  std::array<tw_tensor, kMaxOperands> views_{};
  std::array<const tw_tensor*, kFirstOperand + kMaxOperands + kMaxScalars> tensors_{};
  std::array<const tw_parameter*, kFirstOperand + kMaxOperands + kMaxScalars> forms_{};
};

}  // namespace

const char* tw_op_name(size_t index) {
  const char* name = nullptr;
  guarded([&] {
    if (index < descriptions().size()) name = std::next(descriptions().begin(), static_cast<int>(index))->first.c_str();
  });
  return name;
}

const tw_parameter* tw_op_parameter(const char* op, size_t index) {
  const tw_parameter* parameter = nullptr;
  guarded([&] { parameter = descriptions().find(named(op, "tw_op_parameter").name())->second.at(index); });
  return parameter;
}

tw_status tw_derive(const tw_device* device, const char* op, const char* settings, const tw_arg* args,
                    const tw_derived** derived) {
  return guarded([&] {
    dereference(derived, {"tw_derive", "derived"}) = nullptr;
    const Target& target = dereference(device, {"tw_derive", "device"}).runtime->info().target;
    const Op& found = named(op, "tw_derive");
    capi::Arguments arguments(found, "tw_derive", args);
    *derived = new OwnedDerived(found, derive(found, settings != nullptr ? settings : "", arguments.call(), target));
  });
}

void tw_derived_destroy(const tw_derived* derived) { delete static_cast<const OwnedDerived*>(derived); }

tw_status tw_derive_layout(const char* op, const char* settings, const tw_arg* args, char* keys, size_t size) {
  return guarded([&] {
    const Op& found = named(op, "tw_derive_layout");
    capi::Arguments arguments(found, "tw_derive_layout", args);
    const std::string text = derive_layout(found, settings != nullptr ? settings : "", arguments.call());
    const capi::Argument buffer{"tw_derive_layout", "keys"};
    if (text.size() >= size) buffer.refuse(fmt::format("has {} bytes but needs {}", size, text.size() + 1));
    std::memcpy(&dereference(keys, buffer), text.c_str(), text.size() + 1);
  });
}
