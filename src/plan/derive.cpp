#include "plan/derive.h"

#include <algorithm>
#include <cctype>
#include <span>
#include <utility>

#include "plan/known_keys.h"
#include "plan/registry.h"
#include "support/strings.h"

namespace tilewright {
namespace {

// What derive_layout writes.
constexpr std::array kLayoutKeys{"align",    "index", "index_dtype", "scales",  "out_dtype",   "lse",         "layout",
                                 "max_rows", "bias",  "bias_dtype",  "qk_norm", "table_dtype", "logits_dtype"};

// The shapes of small tensors suit several of their values, so these come from the settings or have their defaults.
constexpr std::array kFormatKeys{"weights", "activations", "granularity"};

std::string has_shape(std::string_view name, const Tensor& tensor) {
  const std::string described = tensor.describe();
  return fmt::format("{} has the shape {}", name, described.substr(described.find('[')));
}

bool has_word(std::string text, std::string_view word) {
  std::ranges::replace_if(text, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; }, ' ');
  return std::ranges::count(split(text, ' '), word) != 0;
}

// Whether the operand has this form only if it is FP8 itself.
bool is_for_fp8(const OperandForm& form) {
  return std::ranges::any_of(Clause::all_of(form.condition), [&](const Clause& clause) {
    return clause.key == form.dtype && clause.value == "fp8" && !clause.negated;
  });
}

// Learns each key from the first tensor that gives it, and then holds the other tensors to it.
class Deriver {
 public:
  Deriver(const Op& op, std::string_view settings, const Call& call)
      : op_(op), forms_(op.declaration().operands), call_(call), keys_(op, settings) {
    // These decide among the forms of the others.
    for (const OperandForm& form : forms_) {
      if (tensor_of(form) != nullptr && is_usual_form(form)) learn_from_presence(form);
    }
    for (const char* name : kFormatKeys) {
      if (const KeySpec* key = op.key(name)) keys_.learn(name, key->fallback);
    }
    const auto known = [&](std::string_view key) { return keys_.find(key) ? keys_.text(key) : std::nullopt; };
    std::vector<const OperandForm*> given;
    for (const OperandForm& form : forms_) {
      const Tensor* tensor = tensor_of(form);
      if (tensor == nullptr || (!given.empty() && given.back()->position == form.position)) continue;
      if (tensor->rank != std::ssize(split(form.shape, ' ')) || !holds(form.condition, known)) continue;
      if (is_for_fp8(form) && !is_fp8(tensor->dtype)) continue;
      given.push_back(&form);
      learn_from_presence(form);
      learn_from(form, *tensor);
    }
    learn_alignment(given);
  }

  std::string layout() {
    op_.derive_keys(keys_);
    std::vector<std::string> settings;
    for (const char* name : kLayoutKeys) {
      const KnownKeys::Entry* entry = keys_.find(name);
      if (entry == nullptr || entry->is_setting || entry->value == op_.key(name)->fallback) continue;
      settings.push_back(entry->name + '=' + entry->value);
    }
    return join(settings, ",");
  }

  Derived derive(const Target& target) {
    for (const OperandForm& form : forms_) {
      if (tensor_of(form) == nullptr) learn_from_absence(form);
    }
    std::array<const OperandForm*, kMaxOperands> chosen{};
    std::vector<const OperandForm*> present;
    for (int position = 0; position < op_.declaration().operand_count(); ++position) {
      chosen[position] = checked_form(position, target);
      if (chosen[position] != nullptr) present.push_back(chosen[position]);
    }
    std::array<Tensor, kMaxOperands> tensors;
    for (const OperandForm* form : present) tensors[form->position] = checked_shape(*form);

    keys_.apply_bounds();
    op_.derive_keys(keys_);
    const Signature signature = op_.signature(checked_problem(), target);
    for (const OperandForm* form : present) {
      settle_computed_extents(*form, signature.operands[form->position], tensors[form->position]);
      if (tensor_of(*form) == nullptr) lay_out(*form, signature.operands[form->position], tensors[form->position]);
    }
    return {checked_problem(), fixed_keys(), run_time_sizes(), chosen, tensors};
  }

 private:
  const Tensor* tensor_of(const OperandForm& form) const { return call_.operands[form.position]; }

  // An operand's only form, or the last of several that differ only in their conditions. The others need a setting.
  bool is_usual_form(const OperandForm& form) const {
    return std::ranges::all_of(forms_, [&](const OperandForm& other) {
      return other.position != form.position ||
             (&other <= &form && other.dtype == form.dtype && other.shape == form.shape && other.access == form.access);
    });
  }

  bool applies(std::string_view condition) const {
    return holds(condition, [&](std::string_view key) { return keys_.text(key); });
  }

  void learn_from_presence(const OperandForm& form) {
    for (const Clause& clause : Clause::all_of(form.condition)) {
      if (!clause.names_one_value()) continue;
      keys_.learn(clause.key, clause.value, fmt::format("{} was given", form.name));
    }
  }

  // A first clause that all its forms share is taken to fail, if only one value makes it so.
  void learn_from_absence(const OperandForm& form) {
    const std::string_view first = form.condition.substr(0, form.condition.find(' '));
    const auto lacks_it = [&](const OperandForm& other) {
      return other.position == form.position && !other.condition.starts_with(first);
    };
    if (first.empty() || std::ranges::any_of(forms_, lacks_it)) return;
    const Clause clause = Clause::all_of(form.condition).front();
    const std::string reason = fmt::format("{} is absent", form.name);
    if (clause.negated) keys_.learn(clause.key, clause.value, reason);
    if (clause.value == "0" || clause.value == "1") keys_.learn(clause.key, clause.value == "0" ? "1" : "0", reason);
  }

  void learn_from(const OperandForm& form, const Tensor& tensor) {
    if (op_.key(form.dtype) != nullptr) {
      keys_.learn(form.dtype, name_of(tensor.dtype), fmt::format("{} is {}", form.name, name_of(tensor.dtype)));
    }
    const std::string reason = has_shape(form.name, tensor);
    const std::vector<DimExpression> dims = DimExpression::all_of(form.shape);
    for (int i = 0; i < tensor.rank; ++i) {
      if (tensor.shape[i] < 0 || tensor.shape[i] > kLargestSize) {
        keys_.refuse(fmt::format("{}; expected extents from 0 to {}", reason, kLargestSize));
      }
      if (is_computed(dims[i])) continue;
      if (parse_integer(dims[i].left) || (dims[i].operation != 0 && dims[i].operation != '+')) continue;
      const int64_t offset = dims[i].extent([](std::string_view) { return 0; });
      keys_.learn(dims[i].left, std::max<int64_t>(tensor.shape[i] - offset, 0), reason);
    }
    if (form.is_ordered_by_scales) learn_order_of_scales(tensor);
  }

  // A single column, or a single dense row, suits both orders, and leaves the choice to the call's other scales.
  void learn_order_of_scales(const Tensor& scales) {
    const int last = scales.rank - 1;
    if (scales.shape[last] <= 1) return;
    if (scales.strides[last] != 1) keys_.learn("scales", "column");
    if (scales.shape[last - 1] > 1) keys_.learn("scales", "row");
  }

  // The op allows for the lengths of the rows by itself, so the key is set only if an address or a stride allows less.
  void learn_alignment(const std::vector<const OperandForm*>& given) {
    int64_t of_rows = kWidestAccess;
    int64_t of_layout = kWidestAccess;
    for (const OperandForm* form : given) {
      const Tensor& tensor = *tensor_of(*form);
      const auto shape = std::span(tensor.shape).first(tensor.rank);
      const bool follows_align = form->alignment != Aligned::no && form->alignment != Aligned::fully;
      if (!follows_align || std::ranges::count(shape, 0) != 0) continue;
      const DType unit = parse_dtype(keys_.text("dtype").value_or("")).value_or(tensor.dtype);
      const int scale = form->alignment == Aligned::values ? std::max(size_of(unit) / size_of(tensor.dtype), 1) : 1;
      const int64_t row_bytes = shape.back() * size_of(tensor.dtype);
      of_rows = std::min(of_rows, scale * (row_bytes & -row_bytes));
      of_layout = std::min<int64_t>(of_layout, scale * alignment_of(tensor));
    }
    if (of_layout < of_rows) keys_.learn("align", of_layout);
  }

  // The operand's last form of that rank, or else its first.
  const OperandForm& most_general_form(const OperandForm& first, int rank) const {
    const auto found = std::find_if(forms_.rbegin(), forms_.rend(), [&](const OperandForm& form) {
      return form.position == first.position && std::ssize(split(form.shape, ' ')) == rank;
    });
    return found != forms_.rend() ? *found : first;
  }

  // Null if the problem has no such operand.
  const OperandForm* checked_form(int position, const Target& target) const {
    const Tensor* tensor = call_.operands[position];
    const auto first = std::ranges::find(forms_, position, &OperandForm::position);
    const auto form = std::find_if(first, forms_.end(), [&](const OperandForm& each) {
      return each.position == position && applies(each.condition);
    });
    if (form == forms_.end()) {
      if (tensor == nullptr) return nullptr;
      const OperandForm& meant = most_general_form(*first, tensor->rank);
      keys_.refuse(fmt::format("{} was given, but applies only{}", meant.name, under(meant.condition)));
    }
    if (tensor == nullptr) {
      if (form->access != Access::write) refuse_type(fmt::format("{} is needed{}", form->name, under(form->condition)));
      return &*form;
    }
    check_dtype(*form, tensor->dtype, target);
    const std::vector<std::string_view> dims = split(form->shape, ' ');
    if (tensor->rank != std::ssize(dims)) {
      keys_.refuse(fmt::format("{}; expected [{}]", has_shape(form->name, *tensor), join(dims, ", ")));
    }
    return &*form;
  }

  void check_dtype(const OperandForm& form, DType dtype, const Target& target) const {
    const auto expect = [&](const std::string& expected) {
      refuse_type(fmt::format("{} is {}; expected {}", form.name, name_of(dtype), expected));
    };
    const KeySpec* key = op_.key(form.dtype);
    std::vector<std::string_view> allowed = key != nullptr ? key->choices : std::vector{form.dtype};
    std::erase_if(allowed, [](std::string_view choice) { return !parse_dtype(choice); });
    if (std::ranges::count(allowed, name_of(dtype)) == 0) expect(join(allowed, " or "));
    const KnownKeys::Entry* known = keys_.find(form.dtype);
    if (known == nullptr) return;
    const DType wanted = known->value == "fp8" ? target.fp8_format : parse_dtype(known->value).value_or(dtype);
    if (dtype != wanted) expect(std::string(name_of(wanted)) + since({form.dtype}));
  }

  // Like panel_bytes: the op works it out from the whole problem.
  static bool is_computed(const DimExpression& dim) {
    return dim.text.ends_with("panel_bytes") || dim.text == "groups";
  }

  void settle_computed_extents(const OperandForm& form, const OperandSpec& spec, Tensor& tensor) const {
    const std::vector<DimExpression> dims = DimExpression::all_of(form.shape);
    for (size_t i = 0; i < dims.size(); ++i) {
      if (!is_computed(dims[i])) continue;
      const int64_t extent = spec.dims[i].offset;
      if (tensor_of(form) != nullptr && tensor.shape[i] != extent) {
        keys_.refuse(fmt::format("{}, but its {} must be {} for this format and length of a row",
                                 has_shape(form.name, tensor), dims[i].text, extent));
      }
      tensor.shape[i] = extent;
    }
  }

  // The call's tensor, or just the shape of an output that it left out.
  Tensor checked_shape(const OperandForm& form) const {
    const Tensor* given = tensor_of(form);
    Tensor shaped;
    for (const DimExpression& dim : DimExpression::all_of(form.shape)) {
      if (is_computed(dim)) {
        ++shaped.rank;
        continue;
      }
      if (!parse_integer(dim.left) && keys_.find(dim.left) == nullptr) {
        refuse_type(fmt::format("{} is needed for the shape of {}", dim.left, form.name));
      }
      const int64_t extent = dim.extent([&](std::string_view name) { return keys_.integer(name); });
      if (given != nullptr && given->shape[shaped.rank] != extent) {
        keys_.refuse(fmt::format("{}, but its {} must be {}{}", has_shape(form.name, *given), dim.text, extent,
                                 since({dim.left, dim.right})));
      }
      shaped.shape[shaped.rank++] = extent;
    }
    return given != nullptr ? *given : shaped;
  }

  // The op's errors speak of keys, so this adds the tensors that gave them.
  Problem checked_problem() const {
    try {
      return parse_problem(keys_.line());
    } catch (const Error& error) {
      std::string message = error.what();
      const size_t end = std::min(message.find('\n'), message.size());
      std::vector<std::string_view> names;
      for (const KnownKeys::Entry& entry : keys_.entries()) {
        if (!entry.is_setting && has_word(message.substr(0, end), entry.name)) names.emplace_back(entry.name);
      }
      // That error lists every key.
      if (message.find("unknown key") > end) message.insert(end, reasons_of(names, " (", ")"));
      if (!names.empty() && names.front().ends_with("dtype") && message.find("dtype is ") < end)
        throw WrongType(message);
      throw Error(error.kind(), message);
    }
  }

  void lay_out(const OperandForm& form, const OperandSpec& spec, Tensor& tensor) {
    tensor.dtype = spec.dtype;
    // So that the problem is the same whether or not the caller brings its outputs.
    if (op_.key(form.dtype) != nullptr) keys_.learn(form.dtype, name_of(spec.dtype));
    const int dense = spec.dense_dim == OperandSpec::kLastDim ? tensor.rank - 1 : spec.dense_dim;
    tensor.strides[dense] = 1;
    uint64_t stride = tensor.shape[dense];
    for (int dim = tensor.rank - 1; dim >= 0; --dim) {
      if (dim != dense) tensor.strides[dim] = static_cast<int64_t>(std::exchange(stride, stride * tensor.shape[dim]));
    }
  }

  bool is_run_time_size(std::string_view name) const {
    return std::ranges::any_of(op_.declaration().sizes,
                               [&](const SizeForm& size) { return size.name == name && applies(size.condition); });
  }

  std::string run_time_sizes() const {
    std::vector<std::string> settings;
    for (const KnownKeys::Entry& entry : keys_.entries()) {
      if (is_run_time_size(entry.name)) settings.push_back(entry.name + '=' + entry.value);
    }
    return join(settings, ",");
  }

  // Lists hold run-time sizes.
  std::string fixed_keys() {
    for (const KeySpec& key : op_.schema().keys) keys_.learn(key.name, keys_.text(key.name).value_or(""));
    std::vector<std::string> settings;
    for (const KnownKeys::Entry& entry : keys_.entries()) {
      const KeySpec* key = op_.key(entry.name);
      if (is_run_time_size(entry.name) || (key != nullptr && key->kind == KeyKind::list)) continue;
      settings.push_back(entry.name + '=' + entry.value);
    }
    std::ranges::sort(settings);
    return join(settings, ",");
  }

  std::string reasons_of(const std::vector<std::string_view>& names, const char* before, const char* after) const {
    std::vector<std::string_view> reasons;
    for (const std::string_view name : names) {
      const KnownKeys::Entry* entry = keys_.find(name);
      if (entry == nullptr || entry->reason.empty() || std::ranges::count(reasons, entry->reason) != 0) continue;
      reasons.emplace_back(entry->reason);
    }
    return reasons.empty() ? "" : before + join(reasons, " and ") + after;
  }

  std::string since(const std::vector<std::string_view>& names) const { return reasons_of(names, ", since ", ""); }

  // Like " with dtype=fp8 (a is e4m3fn)".
  std::string under(std::string_view condition) const {
    std::vector<std::string_view> names;
    for (const Clause& clause : Clause::all_of(condition)) names.push_back(clause.key);
    return names.empty() ? "" : " with " + join(split(condition, ' '), " and ") + reasons_of(names, " (", ")");
  }

  [[noreturn]] void refuse_type(std::string_view fault) const { throw WrongType(keys_.message(fault)); }

  const Op& op_;
  const std::vector<OperandForm>& forms_;
  const Call& call_;
  KnownKeys keys_;
};

}  // namespace

Derived derive(const Op& op, std::string_view settings, const Call& call, const Target& target) {
  return Deriver(op, settings, call).derive(target);
}

std::string derive_layout(const Op& op, std::string_view settings, const Call& call) {
  return Deriver(op, settings, call).layout();
}

}  // namespace tilewright
