#include "configs/peer_files.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "support/error.h"
#include "support/files.h"
#include "support/json/value.h"
#include "support/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

// "N=7168,K=256,device_name=D,dtype=fp8_w8a8,block_shape=[128, 128].json" names a GEMM, and
// "E=256,N=128,device_name=D[,dtype=T][,block_shape=[128,128]][,per_channel_quant=True][_down].json" a MoE layer.
class PeerName {
 public:
  explicit PeerName(const fs::path& file) : file_(file) {
    if (to_lower(file.extension().string()) != ".json") refuse("it is not a .json file");
    std::string stem = to_lower(file.stem().string());
    std::erase(stem, ' ');
    // SGLang may tune a layer's second GEMM apart. Here, one problem covers both.
    constexpr std::string_view kSecondGemm = "_down";
    if (stem.ends_with(kSecondGemm)) stem.resize(stem.size() - kSecondGemm.size());
    read_fields(stem);
  }

  bool is_moe() const { return fields_.contains("e"); }

  int64_t size(const char* field) const {
    const std::optional<int64_t> value = parse_integer(fields_.at(field));
    if (!value || *value < 1) refuse(fmt::format("{} in its name is not a size", in_quotes(fields_.at(field))));
    return *value;
  }

  // As settings of a problem line.
  std::string format() const {
    const std::string dtype = value_or_empty("dtype");
    const std::string block_shape = value_or_empty("block_shape");
    if (dtype == "fp8_w8a8") return "block=" + square_block(block_shape);
    // The peers share one file between the two 16-bit types, and leave its dtype out.
    const bool is_bf16 = dtype.empty() || dtype == "bf16" || dtype == "bfloat16";
    if (!is_bf16 && dtype != "fp16" && dtype != "float16") {
      refuse(fmt::format("its dtype is {}; the kernels take block-scaled fp8_w8a8, bf16 and fp16", in_quotes(dtype)));
    }
    if (!block_shape.empty()) refuse("its name has a block_shape, but no quantised dtype");
    return is_bf16 ? "dtype=bf16" : "dtype=fp16";
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail(ErrorKind::invalid_input, "{}: {}", printable(file_.string()), cause);
  }

 private:
  void read_fields(std::string_view stem) {
    std::string* last = nullptr;
    for (const std::string_view part : split(stem, ',')) {
      const size_t equals = part.find('=');
      if (equals == std::string_view::npos) {
        // The comma was inside a block shape or a device's name.
        if (last != nullptr) last->append(",").append(part);
        continue;
      }
      const auto [field, is_new] = fields_.emplace(part.substr(0, equals), part.substr(equals + 1));
      if (!is_new) refuse(fmt::format("its name gives {} twice", in_quotes(field->first)));
      last = &field->second;
    }
    if (!fields_.contains("n") || fields_.contains("e") == fields_.contains("k")) {
      refuse("its name is neither N=...,K=...,device_name=... nor E=...,N=...,device_name=...");
    }
    const std::set<std::string_view> known{"e", "n", "k", "device_name", "dtype", "block_shape", "per_channel_quant"};
    for (const auto& [field, value] : fields_) {
      if (!known.contains(field)) refuse(fmt::format("its name has the unknown field {}", in_quotes(field)));
    }
  }

  std::string value_or_empty(const char* field) const { return fields_.contains(field) ? fields_.at(field) : ""; }

  std::string square_block(const std::string& shape) const {
    if (shape.empty()) {
      refuse(fmt::format("its FP8 has a scale for each {}; the kernels take one for each block",
                         value_or_empty("per_channel_quant") == "true" ? "channel" : "tensor"));
    }
    std::string side = shape.substr(1, shape.find(',') - 1);
    if (!parse_integer(side) || shape != fmt::format("[{0},{0}]", side)) {
      refuse(fmt::format("its block_shape is {}; expected a square, like [128,128]", in_quotes(shape)));
    }
    return side;
  }

  fs::path file_;
  std::map<std::string, std::string> fields_;
};

std::set<int64_t, std::greater<>> token_counts(const fs::path& file) {
  const JsonValue root = JsonValue::parse_with_lines(read_text_file(file), printable(file.string()));
  if (!root.is_object()) root.refuse("expected an object with a config for each batch size");
  std::set<int64_t, std::greater<>> counts;
  for (const std::string& key : root.keys()) {
    const std::optional<int64_t> count = parse_integer(trim(key));
    if (!count && !root[key].is_object()) continue;  // a remark, such as vLLM's "triton_version"
    if (!count || *count < 1) root[key].refuse("its key is not a batch size");
    counts.insert(*count);
  }
  if (counts.empty()) root.refuse("it lists no batch size");
  return counts;
}

}  // namespace

std::vector<fs::path> peer_files_in(const fs::path& path) {
  std::error_code error;
  if (fs::is_regular_file(path, error)) return {path};
  std::vector<fs::path> files;
  for (fs::recursive_directory_iterator item(path, error); !error && item != fs::end(item); item.increment(error)) {
    std::error_code ignored;
    if (item->path().filename().string().starts_with('.')) {
      item.disable_recursion_pending();
    } else if (item->is_symlink(ignored) || !item->is_directory(ignored)) {
      files.push_back(item->path());
    }
  }
  if (error) fail(ErrorKind::invalid_input, "cannot read {}: {}", printable(path.string()), error.message());
  std::ranges::sort(files);
  return files;
}

std::vector<std::string> peer_problem_lines(const fs::path& file, const PeerMoeSizes& moe) {
  const PeerName name(file);
  const std::string format = name.format();
  if (name.is_moe() && (moe.hidden == 0 || moe.top_k == 0)) {
    name.refuse("a MoE file holds neither the hidden size nor top-k; give them with --moe-hidden and --moe-top-k");
  }
  const std::string start = name.is_moe()
                                ? fmt::format("moe:experts={},top_k={},hidden={},inter={},{},tokens=", name.size("e"),
                                              moe.top_k, moe.hidden, name.size("n"), format)
                                : fmt::format("gemm:n={},k={},{},m=", name.size("n"), name.size("k"), format);
  std::vector<std::string> lines;
  for (const int64_t count : token_counts(file)) lines.push_back(start + std::to_string(count));
  return lines;
}

}  // namespace tilewright
