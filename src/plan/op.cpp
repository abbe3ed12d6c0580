#include "plan/op.h"

#include <algorithm>
#include <array>

namespace tilewright {
namespace {

// What errors call a dimension.
std::string_view noun_of(const DimExpression& dim, bool is_last) {
  constexpr std::array<std::array<std::string_view, 2>, 12> kNouns{{{"tokens", "tokens"},
                                                                    {"rows", "rows"},
                                                                    {"m", "rows"},
                                                                    {"heads", "heads"},
                                                                    {"kv_heads", "heads"},
                                                                    {"head_dim", "values in a head"},
                                                                    {"v_dim", "values in a head"},
                                                                    {"sequences", "sequences"},
                                                                    {"pages", "pages"},
                                                                    {"page", "slots in a page"},
                                                                    {"top_k", "choices"},
                                                                    {"1", "values"}}};
  if (dim.left.ends_with("panel_bytes")) return "bytes in a panel";
  if (dim.right == "16") return "panels of 16 rows";
  if (dim.right == "8") return "words of 8 values";
  if (dim.right == "2") return "bytes in a row";
  if (dim.left == "groups") return "groups";
  if (dim.operation == '/') return is_last ? "blocks of columns" : "blocks of rows";
  if (dim.operation == '*') return "tokens";
  if (dim.operation == '+' || dim.left == "entries") return "entries";
  if (dim.left.ends_with("experts")) return "experts";
  for (const auto& [name, noun] : kNouns) {
    if (name == dim.left) return noun;
  }
  return is_last ? "columns" : "rows";
}

// Resolves an op's declaration for one problem.
class SignatureBuilder {
 public:
  SignatureBuilder(const Op& op, const Problem& problem, const Target& target)
      : op_(op), problem_(problem), target_(target), alignment_(op.alignment(problem, target)) {}

  Signature build() const {
    const Declaration& declared = op_.declaration();
    Signature signature{.operands = std::vector<OperandSpec>(declared.operand_count(), {.present = false})};
    for (const OperandForm& form : declared.operands) {
      OperandSpec& spec = signature.operands[form.position];
      spec.name = form.name;
      if (!spec.present && applies(form.condition)) spec = resolve(form);
    }
    for (size_t i = 0; i < declared.sizes.size(); ++i) {
      signature.bounds[i] = op_.extent(problem_, declared.sizes[i].name);
    }
    signature.first_size = std::ranges::find_if(signature.operands, &OperandSpec::present)->dims.front();
    // With nothing that varies, the one bucket must still hold what `measure` gives.
    if (declared.sizes.empty()) signature.bounds[0] = signature.first_size->offset;
    for (const OperandSpec& spec : signature.operands) {
      if (std::ranges::count(spec.dims, 0, &Dim::size) != 0) signature.first_size.reset();
    }
    return signature;
  }

 private:
  bool applies(std::string_view condition) const {
    return holds(condition, [&](std::string_view key) {
      if (key == "op") return std::string(op_.name());
      return op_.key(key)->kind == KeyKind::word ? problem_.word(key) : std::to_string(problem_.integer(key));
    });
  }

  OperandSpec resolve(const OperandForm& form) const {
    OperandSpec spec{.name = form.name, .access = form.access, .in_place_of = form.in_place_of};
    const std::optional<DType> named = parse_dtype(form.dtype);
    spec.dtype = named ? *named : dtype_of(problem_, form.dtype, target_);
    const std::vector<DimExpression> dims = DimExpression::all_of(form.shape);
    for (const DimExpression& dim : dims) spec.dims.push_back(resolve(dim, &dim == &dims.back()));
    if (form.alignment == Aligned::bytes) spec.alignment = alignment_;
    if (form.alignment == Aligned::fully) spec.alignment = kWidestAccess;
    if (form.alignment == Aligned::values) {
      spec.alignment = alignment_ * size_of(spec.dtype) / size_of(dtype_of(problem_, "dtype", target_));
    }
    if (form.is_ordered_by_scales && applies("scales=column")) spec.dense_dim = static_cast<int>(dims.size()) - 2;
    return spec;
  }

  Dim resolve(const DimExpression& dim, bool is_last) const {
    const std::vector<SizeForm>& sizes = op_.declaration().sizes;
    const auto size = std::ranges::find(sizes, dim.left, &SizeForm::name);
    const bool varies = size != sizes.end() && applies(size->condition);
    const auto extent_at = [&](int64_t run_time_size) {
      return dim.extent([&](std::string_view name) {
        return varies && name == dim.left ? run_time_size : op_.extent(problem_, name);
      });
    };
    if (!varies) return {.noun = noun_of(dim, is_last), .offset = extent_at(0)};
    if (dim.operation == '/') fail(ErrorKind::internal, "{}: {} divides a run-time size", op_.name(), dim.text);
    return {noun_of(dim, is_last), static_cast<int>(size - sizes.begin()), extent_at(1) - extent_at(0), extent_at(0)};
  }

  const Op& op_;
  const Problem& problem_;
  const Target& target_;
  int alignment_;
};

}  // namespace

const KeySpec* Op::key(std::string_view name) const {
  const auto found = std::ranges::find(schema_.keys, name, &KeySpec::name);
  return found != schema_.keys.end() ? &*found : nullptr;
}

Signature Op::signature(const Problem& problem, const Target& target) const {
  return SignatureBuilder(*this, problem, target).build();
}

int64_t Op::extent(const Problem& problem, std::string_view name) const {
  return key(name) != nullptr ? problem.integer(name) : kLargestSize;
}

}  // namespace tilewright
