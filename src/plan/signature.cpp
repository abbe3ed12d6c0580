#include "plan/signature.h"

#include <algorithm>
#include <bit>

#include "plan/overlap.h"

namespace tilewright {
namespace {

int lowest_set_bit(uint64_t bytes) { return 1 << std::countr_zero(bytes | kWidestAccess); }

// Checks a call's operands in turn, and learns each run-time size from the first operand that has it.
class Measurer {
 public:
  Measurer(const Signature& signature, const Problem& problem) : signature_(signature), problem_(problem) {}

  void add(const OperandSpec& spec, const Tensor* tensor) {
    if (!spec.present) {
      if (tensor != nullptr) refuse("{} was given, but this problem has no such operand", spec.name);
      return;
    }
    if (tensor == nullptr) refuse("{} is missing", spec.name);
    if (tensor->dtype != spec.dtype) {
      refuse("{} is {} but the problem needs {}", spec.name, name_of(tensor->dtype), name_of(spec.dtype));
    }
    if (tensor->rank != std::ssize(spec.dims)) {
      refuse("{} has {} dimensions but needs {}", spec.name, tensor->rank, spec.dims.size());
    }
    bool empty = false;
    for (int dim = 0; dim < tensor->rank; ++dim) {
      add_extent(spec, spec.dims[dim], tensor->shape[dim]);
      empty |= tensor->shape[dim] == 0;
    }
    if (!empty) check_layout(spec, *tensor);
  }

  const Sizes& sizes() const { return sizes_; }

 private:
  template <class... Args>
  [[noreturn, gnu::cold, gnu::noinline]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    problem_.refuse(fmt::format(format, std::forward<Args>(args)...));
  }

  void add_extent(const OperandSpec& spec, const Dim& dim, int64_t extent) {
    if (dim.size >= 0 && origins_[dim.size].operand == nullptr) return learn_size(spec, dim, extent);
    if (extent == dim.extent(sizes_)) return;
    if (dim.size < 0) refuse("{} has {} {} but the problem has {}", spec.name, extent, dim.noun, dim.offset);
    const Origin& origin = origins_[dim.size];
    refuse("{} has {} {} but needs {}, since {} has {} {}", spec.name, extent, dim.noun, dim.extent(sizes_),
           origin.operand->name, origin.dim->extent(sizes_), origin.dim->noun);
  }

  void learn_size(const OperandSpec& spec, const Dim& dim, int64_t extent) {
    if (extent < dim.offset) refuse("{} has {} {} but needs at least {}", spec.name, extent, dim.noun, dim.offset);
    if (extent > dim.extent(signature_.bounds)) {
      refuse("{} has {} {} but the plan allows at most {}", spec.name, extent, dim.noun, dim.extent(signature_.bounds));
    }
    sizes_[dim.size] = dim.scale == 1 ? extent - dim.offset : (extent - dim.offset) / dim.scale;
    if (dim.extent(sizes_) != extent) {
      refuse("{} has {} {}, which is not a multiple of {}", spec.name, extent, dim.noun, dim.scale);
    }
    origins_[dim.size] = {&spec, &dim};
  }

  void check_layout(const OperandSpec& spec, const Tensor& tensor) const {
    const int element = size_of(spec.dtype);
    const int alignment = std::max(spec.alignment, element);
    const auto aligned = [&](uint64_t bytes) { return (bytes & (alignment - 1)) == 0; };
    // Packed panels are fully aligned, whatever the problem says.
    const bool follows_align = alignment > element && !spec.dims.back().noun.ends_with("panel");
    const char* remedy = follows_align ? "; a lower `align` in the problem allows it" : "";
    if (tensor.data == nullptr) refuse("{} has a null pointer", spec.name);
    if (!aligned(reinterpret_cast<uintptr_t>(tensor.data))) {
      refuse("the address of {} is not a multiple of {} bytes{}", spec.name, alignment, remedy);
    }
    const int dense_dim = spec.dense_dim == OperandSpec::kLastDim ? tensor.rank - 1 : spec.dense_dim;
    for (int dim = 0; dim < tensor.rank; ++dim) {
      // The stride of a single entry is never used, and frameworks leave anything there.
      if (tensor.shape[dim] == 1) continue;
      const int64_t stride = tensor.strides[dim];
      const std::string_view noun = spec.dims[dim].noun;
      if (dim == dense_dim) {
        if (stride != 1) refuse("the {} of {} have a stride of {} but need 1", noun, spec.name, stride);
      } else if (stride < 0 || (stride == 0 && spec.access != Access::read)) {
        refuse("the {} of {} have a stride of {}, which is not supported", noun, spec.name, stride);
      } else if (!aligned(static_cast<uint64_t>(stride) * element)) {
        refuse("the {} of {} are {} bytes apart, which is not a multiple of {}{}", noun, spec.name, stride * element,
               alignment, remedy);
      }
    }
  }

  struct Origin {
    const OperandSpec* operand = nullptr;
    const Dim* dim = nullptr;
  };

  const Signature& signature_;
  const Problem& problem_;
  Sizes sizes_{};
  std::array<Origin, kMaxSizes> origins_{};
};

}  // namespace

Sizes Signature::measure(const Call& call, const Problem& problem) const {
  Measurer measurer(*this, problem);
  for (size_t i = 0; i < operands.size(); ++i) measurer.add(operands[i], call.operands[i]);
  Sizes sizes = measurer.sizes();
  if (first_size) sizes[0] = first_size->extent(sizes);
  return sizes;
}

void Signature::refuse_overlaps(const Call& call, const Tensor& workspace, const Problem& problem) const {
  std::array<ByteRange, kMaxOperands> ranges;
  const ByteRange of_workspace = ByteRange::of(workspace);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i].present) continue;
    ranges[i] = ByteRange::of(*call.operands[i]);
    if (of_workspace.meets(ranges[i]) && may_overlap(workspace, *call.operands[i])) {
      problem.refuse(fmt::format("workspace overlaps {}", operands[i].name));
    }
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    const OperandSpec& spec = operands[i];
    if (!spec.present || spec.access == Access::read) continue;
    const Tensor& output = *call.operands[i];
    if (may_overlap_itself(output)) problem.refuse(fmt::format("{} is written, but overlaps itself", spec.name));
    for (size_t other = 0; other < operands.size(); ++other) {
      if (other == i || !ranges[i].meets(ranges[other])) continue;
      const bool may_be_other = (spec.in_place_of >> other & 1) != 0;
      if ((may_be_other && coincide(output, *call.operands[other])) || !may_overlap(output, *call.operands[other])) {
        continue;
      }
      problem.refuse(fmt::format("{} is written, but overlaps {}{}", spec.name, operands[other].name,
                                 may_be_other ? "; in place, the two need one address, stride and element size" : ""));
    }
  }
}

DType dtype_of(const Problem& problem, std::string_view key, const Target& target) {
  if (problem.word(key) != "auto") return parse_dtype(problem.word(key)).value_or(target.fp8_format);
  const DType input = dtype_of(problem, "dtype", target);
  return is_fp8(input) ? DType::bf16 : input;
}

KeySpec align_key() { return {.name = "align", .fallback = "0", .choices = {"0", "1", "2", "4", "8", "16"}}; }

int alignment_for(const Problem& problem, std::initializer_list<int64_t> row_bytes, int element_bytes) {
  uint64_t all = problem.integer("align");
  for (const int64_t bytes : row_bytes) all |= bytes;
  return std::max(lowest_set_bit(all), element_bytes);
}

int alignment_of(const Tensor& tensor) {
  auto all = reinterpret_cast<uintptr_t>(tensor.data);
  for (int dim = 0; dim + 1 < tensor.rank; ++dim) {
    if (tensor.shape[dim] > 1) all |= static_cast<uint64_t>(tensor.strides[dim]) * size_of(tensor.dtype);
  }
  return lowest_set_bit(all);
}

}  // namespace tilewright
