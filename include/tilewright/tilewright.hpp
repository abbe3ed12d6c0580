// A thin C++17 layer over tilewright.h: handles that free themselves, exceptions, and layout keys from the tensors.
#pragma once

#include <tilewright/tilewright.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <tilewright/detail/layout.hpp>
#include <utility>
#include <vector>

namespace tilewright::api {

class Error : public std::runtime_error {
 public:
  Error(tw_status status, const char* message) : std::runtime_error(message), status_(status) {}
  tw_status status() const { return status_; }

 private:
  tw_status status_;
};

inline void check(tw_status status) {
  if (status != TW_OK) throw Error(status, tw_last_error());
}

// A tw_tensor that holds its own shape and strides. Without strides it is dense.
class Tensor : public tw_tensor {
 public:
  Tensor(void* memory, tw_dtype type, std::initializer_list<int64_t> extents, std::initializer_list<int64_t> steps = {})
      : tw_tensor{} {
    if (extents.size() > shape_.size() || (steps.size() != 0 && steps.size() != extents.size())) {
      throw Error(TW_ERROR_INVALID_ARGUMENT, "a tensor has at most 4 dimensions, and a stride for each or for none");
    }
    std::copy(extents.begin(), extents.end(), shape_.begin());
    std::copy(steps.begin(), steps.end(), strides_.begin());
    struct_size = sizeof(tw_tensor);
    data = memory;
    dtype = type;
    rank = static_cast<int32_t>(extents.size());
    shape = shape_.data();
    strides = steps.size() == 0 ? nullptr : strides_.data();
  }
  Tensor(const Tensor& other) : tw_tensor(other), shape_(other.shape_), strides_(other.strides_) {
    point_at_own_arrays();
  }
  Tensor& operator=(const Tensor& other) {
    static_cast<tw_tensor&>(*this) = other;
    shape_ = other.shape_;
    strides_ = other.strides_;
    point_at_own_arrays();
    return *this;
  }

 private:
  void point_at_own_arrays() {
    shape = shape_.data();
    if (strides != nullptr) strides = strides_.data();
  }

  std::array<int64_t, 4> shape_{};
  std::array<int64_t, 4> strides_{};
};

struct Workspace {
  void* data = nullptr;
  size_t bytes = 0;
};

class Plan {
 public:
  // Takes ownership.
  explicit Plan(tw_plan* plan) : plan_(plan, tw_plan_destroy), is_decode_(problem().rfind("decode:", 0) == 0) {}

  tw_plan* get() const { return plan_.get(); }
  std::string problem() const { return tw_plan_problem(get()); }
  size_t workspace_bytes() const { return tw_plan_workspace_bytes(get()); }

  // Their strings live as long as the plan.
  std::vector<tw_bucket> buckets() const {
    std::vector<tw_bucket> all;
    while (const tw_bucket* bucket = tw_plan_bucket(get(), all.size())) all.push_back(*bucket);
    return all;
  }

  // Calls the launch function that takes `Args`, with its struct_size filled in.
  template <class Args>
  void launch(Args args, Workspace workspace = {}, void* stream = nullptr) const {
    args.struct_size = sizeof(args);
    check(function_for(args)(get(), &args, workspace.data, workspace.bytes, stream));
  }

 private:
  template <class Args>
  using Launch = tw_status (*)(const tw_plan*, const Args*, void*, size_t, void*);

  Launch<tw_attention_args> function_for(const tw_attention_args&) const {
    return is_decode_ ? tw_decode : tw_attention;
  }
  static Launch<tw_merge_args> function_for(const tw_merge_args&) { return tw_merge; }
  static Launch<tw_rope_args> function_for(const tw_rope_args&) { return tw_rope; }
  static Launch<tw_gemm_args> function_for(const tw_gemm_args&) { return tw_gemm; }
  static Launch<tw_grouped_gemm_args> function_for(const tw_grouped_gemm_args&) { return tw_grouped_gemm; }
  static Launch<tw_moe_args> function_for(const tw_moe_args&) { return tw_moe; }
  static Launch<tw_quantize_args> function_for(const tw_quantize_args&) { return tw_quantize; }
  static Launch<tw_convert_fp8_args> function_for(const tw_convert_fp8_args&) { return tw_convert_fp8; }
  static Launch<tw_rmsnorm_args> function_for(const tw_rmsnorm_args&) { return tw_rmsnorm; }
  static Launch<tw_activation_args> function_for(const tw_activation_args&) { return tw_activation; }
  static Launch<tw_scale_add_args> function_for(const tw_scale_add_args&) { return tw_scale_add; }
  static Launch<tw_route_args> function_for(const tw_route_args&) { return tw_route; }
  static Launch<tw_embedding_args> function_for(const tw_embedding_args&) { return tw_embedding; }
  static Launch<tw_sample_args> function_for(const tw_sample_args&) { return tw_sample; }

  std::unique_ptr<tw_plan, void (*)(tw_plan*)> plan_;
  bool is_decode_;
};

// `problem`, with the layout keys that it leaves out taken from the tensors of a typical call.
template <class Args>
std::string with_layout(std::string problem, const Args& args) {
  detail::Line line(std::move(problem));
  detail::add_layout(line, args);
  return line.text();
}

class Device {
 public:
  explicit Device(const std::string& name = "") : device_(nullptr, tw_device_close) {
    tw_device* opened = nullptr;
    check(tw_device_open(name.c_str(), &opened));
    device_.reset(opened);
  }

  tw_device* get() const { return device_.get(); }
  std::string name() const { return tw_device_name(get()); }
  tw_dtype fp8_dtype() const { return tw_device_fp8_dtype(get()); }
  void check_indices() const { check(tw_device_check_indices(get())); }

  Plan prepare(const std::string& problem, tw_prepare_options options = {}) const {
    options.struct_size = sizeof(options);
    tw_plan* plan = nullptr;
    check(tw_prepare(get(), problem.c_str(), &options, &plan));
    return Plan(plan);
  }

  // A plan for calls whose tensors are laid out like those of `args`.
  template <class Args>
  Plan prepare_for(const std::string& problem, const Args& args, tw_prepare_options options = {}) const {
    return prepare(with_layout(problem, args), options);
  }

 private:
  std::unique_ptr<tw_device, void (*)(tw_device*)> device_;
};

}  // namespace tilewright::api
