// Derives a problem line's layout keys from tensors, for tilewright.hpp. Nothing here is for callers.
#pragma once

#include <tilewright/tilewright.h>

#include <cctype>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>

namespace tilewright::api::detail {

// A tensor that isn't well formed is passed over: the launch will say what is wrong with it.
inline bool is_usable(const tw_tensor* tensor) {
  return tensor != nullptr && tensor->shape != nullptr && tensor->rank >= 1 && tensor->dtype >= TW_BF16 &&
         tensor->dtype <= TW_INT64;
}

struct TypeInfo {
  const char* name;
  uint64_t bytes;
};

inline TypeInfo type_of(const tw_tensor& tensor) {
  constexpr TypeInfo kTypes[] = {{"bf16", 2},     {"fp16", 2},  {"fp32", 4}, {"e4m3fn", 1},
                                 {"e4m3fnuz", 1}, {"int32", 4}, {"int64", 8}};
  return kTypes[tensor.dtype - TW_BF16];
}

class Line {
 public:
  explicit Line(std::string text) : text_(std::move(text)) {
    for (const unsigned char c : text_) {
      if (std::isspace(c) == 0) settings_ += c == ':' ? ',' : static_cast<char>(std::tolower(c));
    }
  }

  const std::string& text() const { return text_; }

  // The caller's own value stands.
  void add(const std::string& key, const std::string& value) {
    if (settings_.find(',' + key + '=') != std::string::npos) return;
    text_ += text_.find(':') == std::string::npos ? ':' : ',';
    text_ += key + '=' + value;
  }

  void add_dtype(const std::string& key, const tw_tensor* tensor) {
    if (is_usable(tensor)) add(key, type_of(*tensor).name);
  }

  // The library itself allows for the length of the rows, so dense tensors count only by their address.
  void add_align(std::initializer_list<const tw_tensor*> tensors) {
    constexpr uint64_t kWidest = 16;
    uint64_t bits = kWidest;
    for (const tw_tensor* tensor : tensors) {
      if (!is_usable(tensor)) continue;
      bits |= reinterpret_cast<uintptr_t>(tensor->data);
      for (int dim = 0; tensor->strides != nullptr && dim + 1 < tensor->rank; ++dim) {
        if (tensor->shape[dim] > 1) bits |= static_cast<uint64_t>(tensor->strides[dim]) * type_of(*tensor).bytes;
      }
    }
    const uint64_t lowest = bits & (~bits + 1);
    if (lowest < kWidest) add("align", std::to_string(lowest));
  }

  void add_scales(const tw_tensor* scales) {
    if (!is_usable(scales) || scales->strides == nullptr) return;
    const int last = scales->rank - 1;
    if (scales->shape[last] > 1 && scales->strides[last] != 1) add("scales", "column");
  }

 private:
  std::string text_;
  std::string settings_;  // in lower case with no spaces, and a comma before each key
};

inline void add_layout(Line& line, const tw_attention_args& args) {
  line.add_align({args.q, args.k, args.v});
  if (args.slots != nullptr) line.add("index", "slots");
  line.add_dtype("index_dtype", args.slots != nullptr ? args.slots : args.block_table);
  line.add_dtype("out_dtype", args.out);
  if (args.lse != nullptr) line.add("lse", "1");
}

inline void add_layout(Line& line, const tw_merge_args& args) {
  line.add_align({args.a, args.b, args.out});
  line.add_dtype("out_dtype", args.out);
}

inline void add_layout(Line& line, const tw_rope_args& args) {
  line.add_align({args.q, args.k, args.v, args.cos_sin, args.k_cache, args.v_cache});
}

inline void add_layout(Line& line, const tw_gemm_args& args) {
  line.add_align({args.a, args.b});
  line.add_scales(args.a_scales);
  line.add_dtype("out_dtype", args.out);
}

inline void add_layout(Line& line, const tw_grouped_gemm_args& args) {
  line.add_align({args.a, args.b});
  line.add_scales(args.a_scales);
  line.add_dtype("out_dtype", args.out);
  if (args.row_counts == nullptr) return;
  line.add("layout", "masked");
  if (is_usable(args.a) && args.a->rank == 3) line.add("max_rows", std::to_string(args.a->shape[1]));
}

inline void add_layout(Line& line, const tw_moe_args& args) {
  line.add_align({args.x, args.gate, args.up, args.down});
  line.add_dtype("out_dtype", args.out);
}

inline void add_layout(Line& line, const tw_quantize_args& args) {
  line.add_align({args.x, args.codes});
  line.add_scales(args.scales);
  line.add_dtype("out_dtype", args.codes);
}

inline void add_layout(Line& line, const tw_convert_fp8_args& args) {
  line.add_align({args.codes, args.out_codes});
  line.add_scales(args.scales);
  line.add_dtype("out_dtype", args.out_codes);
}

inline void add_layout(Line& line, const tw_rmsnorm_args& args) {
  line.add_align({args.x, args.weight, args.residual, args.out});
}

inline void add_layout(Line& line, const tw_activation_args& args) { line.add_align({args.gate, args.up, args.out}); }
inline void add_layout(Line& line, const tw_scale_add_args& args) { line.add_align({args.x, args.y, args.out}); }
inline void add_layout(Line&, const tw_route_args&) {}
inline void add_layout(Line& line, const tw_embedding_args& args) { line.add_align({args.table, args.out}); }
inline void add_layout(Line& line, const tw_sample_args& args) {
  line.add_align({args.logits, args.biases, args.counts});
}

}  // namespace tilewright::api::detail
