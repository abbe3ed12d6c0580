#include "engine/weights/checkpoint.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "support/json/value.h"
#include "support/strings.h"

namespace tilewright {
namespace {

std::set<std::string> shards_in_index(const std::filesystem::path& index) {
  const JsonValue weight_map = JsonValue::read(index)["weight_map"];
  std::set<std::string> shards;
  for (const std::string& tensor : weight_map.keys()) {
    const JsonValue shard = weight_map[tensor];
    if (!is_plain_name(shard.text())) shard.refuse("expected the name of a file in the model's folder");
    shards.insert(shard.text());
  }
  if (shards.empty()) weight_map.refuse("it lists no tensor");
  return shards;
}

std::set<std::string> shard_names(ModelFiles& files) {
  const std::string single = "model.safetensors";
  const std::string index = "model.safetensors.index.json";
  // An index that is at hand saves asking the hub for the single file.
  if (files.at_hand(single) || (!files.at_hand(index) && files.find(single))) return {single};
  if (const auto path = files.find(index)) return shards_in_index(*path);
  fail(ErrorKind::invalid_input,
       "{} has neither {} nor {}; weights in other formats, such as .bin and GGUF, are not read", files.name(), single,
       index);
}

// Some tools leave config.json as it was, but each format stores a tensor of its own beside a module's weight.
void refuse_if_quantised(const std::map<std::string, StoredTensor>& tensors, const std::string& module) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kSigns{{
      {".qweight", "GPTQ or AWQ"},
      {".weight_packed", "compressed-tensors"},
      {".weight.absmax", "bitsandbytes"},
      {".SCB", "bitsandbytes"},
      {".scales", "MLX"},
      {".weight_scale", "per-tensor or per-channel scales"},
  }};
  for (const auto& [suffix, format] : kSigns) {
    const auto sign = tensors.find(fmt::format("{}{}", module, suffix));
    if (sign == tensors.end()) continue;
    fail(ErrorKind::unsupported, "{} has {}, so it is quantised with {}, but config.json doesn't say so of that module",
         sign->second.file, sign->first, format);
  }
}

bool matches(std::vector<int64_t> shape, std::vector<int64_t> expected, ShapeMatch match) {
  if (match == ShapeMatch::but_for_ones) {
    std::erase(shape, 1);
    std::erase(expected, 1);
  }
  return shape == expected;
}

bool is_unquantised(const StoredTensor* tensor) {
  return tensor != nullptr && tensor->dtype && !is_fp8(*tensor->dtype) && !is_integer(*tensor->dtype);
}

}  // namespace

Checkpoint::Checkpoint(ModelFiles& files) : model_(files.name()) {
  const std::set<std::string> names = shard_names(files);
  for (const std::filesystem::path& shard : files.require_all({names.begin(), names.end()})) add_shard(shard);
}

void Checkpoint::add_shard(const std::filesystem::path& path) {
  const std::string file = printable(path.string());
  for (const StoredTensor& tensor : parse_safetensors(shards_.emplace_back(path).bytes(), file)) {
    const auto [earlier, is_new] = tensors_.emplace(tensor.name, tensor);
    if (!is_new) {
      fail(ErrorKind::invalid_input, "the tensor {} is in both {} and {}", in_quotes(tensor.name), earlier->second.file,
           file);
    }
  }
}

const StoredTensor* Checkpoint::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

void Checkpoint::require_unchanged() const {
  for (const MappedFile& shard : shards_) shard.require_unchanged();
}

const StoredTensor& Checkpoint::require(const std::string& name, const TypeNames& types,
                                        const std::vector<int64_t>& shape, ShapeMatch match) const {
  const StoredTensor* tensor = find(name);
  if (tensor == nullptr || std::ranges::find(types, tensor->type_name) == types.end()) refuse(name, types);
  if (!matches(tensor->shape, shape, match)) {
    fail(ErrorKind::invalid_input, "{}: {} has the shape {} but config.json calls for {}", tensor->file, name,
         describe_shape(tensor->shape), describe_shape(shape));
  }
  return *tensor;
}

void Checkpoint::refuse(const std::string& name, const TypeNames& types) const {
  const std::string module = name.substr(0, name.rfind('.'));
  if (name.ends_with(".weight") && types.front() == "BF16") refuse_if_quantised(tensors_, module);
  const bool is_unlisted = types.size() == 1 && is_unquantised(find(module + ".weight"));
  const std::string_view hint = is_unlisted ? "; the module isn't quantised, but isn't listed as left alone" : "";
  const StoredTensor* tensor = find(name);
  if (tensor == nullptr) {
    fail(ErrorKind::invalid_input, "{} has no tensor {}, which its config.json calls for{}", model_, name, hint);
  }
  fail(tensor->dtype ? ErrorKind::invalid_input : ErrorKind::unsupported,
       "{}: {} has the type {} but config.json calls for {}{}", tensor->file, name,
       tensor->dtype ? tensor->type_name : in_quotes(tensor->type_name), join(types, " or "), hint);
}

bool are_identical(const StoredTensor& one, const StoredTensor& other) {
  if (one.type_name != other.type_name || one.shape != other.shape) return false;
  // In bands, so that the host never holds much of either.
  constexpr size_t kBandBytes = 8 << 20;
  for (size_t at = 0; at < std::min(one.bytes.size(), other.bytes.size()); at += kBandBytes) {
    const std::array bands{one.bytes.substr(at, kBandBytes), other.bytes.substr(at, kBandBytes)};
    if (bands[0] != bands[1]) return false;
    std::ranges::for_each(bands, drop_from_memory);
  }
  return one.bytes.size() == other.bytes.size();
}

}  // namespace tilewright
