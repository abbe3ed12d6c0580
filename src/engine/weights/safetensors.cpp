#include "engine/weights/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "support/json/value.h"
#include "support/strings.h"

// The file is an 8-byte length, a JSON header of that length, and the tensors' bytes with no gaps.
namespace tilewright {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr size_t kLengthBytes = 8;
constexpr uint64_t kLongestHeader = 100'000'000;  // the format's own limit
constexpr size_t kMaxDimensions = 16;
constexpr int64_t kLargestOffset = int64_t{1} << 56;

struct Entry {
  StoredTensor tensor;
  int64_t begin, end;
};

[[noreturn]] void fail_cut_off(const std::string& file, uint64_t has, uint64_t needs) {
  fail(ErrorKind::invalid_input, "{} is cut off: it has {} bytes but needs {}; download or copy it again", file, has,
       needs);
}

std::string_view header_of(std::string_view contents, const std::string& file) {
  if (contents.starts_with("version https://git-lfs")) {
    fail(ErrorKind::invalid_input, "{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", file);
  }
  if (contents.size() <= kLengthBytes) fail_cut_off(file, contents.size(), kLengthBytes + 2);
  uint64_t length = 0;
  std::memcpy(&length, contents.data(), kLengthBytes);
  if (contents[kLengthBytes] != '{') {
    fail(ErrorKind::invalid_input, "{} is damaged, or is not a safetensors file: it has no header", file);
  }
  if (length > kLongestHeader) {
    fail(ErrorKind::invalid_input, "{} is damaged: it gives its header {} bytes, and the limit is {}", file, length,
         kLongestHeader);
  }
  if (kLengthBytes + length > contents.size()) fail_cut_off(file, contents.size(), kLengthBytes + length);
  return contents.substr(kLengthBytes, length);
}

std::optional<DType> loadable_type(std::string_view name) {
  if (name == "BF16") return DType::bf16;
  if (name == "F16") return DType::fp16;
  if (name == "F32") return DType::fp32;
  if (name == "F8_E4M3") return DType::e4m3fn;
  if (name == "U8" || name == "F8_E8M0") return DType::uint8;
  if (name == "I32") return DType::int32;
  if (name == "I64") return DType::int64;
  return std::nullopt;
}

bool fills_its_bytes(const Entry& entry) {
  int64_t bytes = size_of(*entry.tensor.dtype);
  for (const int64_t extent : entry.tensor.shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return false;
  }
  return bytes == entry.end - entry.begin;
}

std::vector<int64_t> read_shape(const JsonValue& json) {
  const std::vector<JsonValue> extents = json.items();
  if (!json || extents.size() > kMaxDimensions) {
    json.refuse(fmt::format("expected a list of at most {} sizes", kMaxDimensions));
  }
  std::vector<int64_t> shape(extents.size());
  std::ranges::transform(extents, shape.begin(), [](const JsonValue& size) { return size.integer(0, kLargestOffset); });
  return shape;
}

Entry read_entry(const JsonValue& json, const std::string& name, const std::string& file) {
  StoredTensor tensor{.name = name, .file = file, .type_name = json["dtype"].text()};
  tensor.dtype = loadable_type(tensor.type_name);
  tensor.shape = read_shape(json["shape"]);
  const auto offsets = json["data_offsets"].items();
  if (offsets.size() != 2) json["data_offsets"].refuse("expected a start and an end");
  const int64_t begin = offsets[0].integer(0, kLargestOffset);
  Entry entry{std::move(tensor), begin, offsets[1].integer(begin, kLargestOffset)};
  if (entry.tensor.dtype && !fills_its_bytes(entry)) {
    fail(ErrorKind::invalid_input, "{} is damaged: {} is {} {} but has {} bytes", file, in_quotes(name),
         entry.tensor.type_name, describe_shape(entry.tensor.shape), entry.end - entry.begin);
  }
  return entry;
}

// The bytes that the entries cover together.
uint64_t check_contiguous(std::vector<Entry>& entries, const std::string& file) {
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  int64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      fail(ErrorKind::invalid_input, "{} is damaged: {} {} the tensor before it", file, in_quotes(entry.tensor.name),
           entry.begin < covered ? "overlaps" : "leaves a gap after");
    }
    covered = entry.end;
  }
  return covered;
}

}  // namespace

std::vector<StoredTensor> parse_safetensors(std::string_view contents, const std::string& file) {
  const std::string_view header_text = header_of(contents, file);
  const JsonValue header = JsonValue::parse(header_text, file + " has a damaged header");
  std::vector<Entry> entries;
  for (const std::string& name : header.keys()) {
    if (name != "__metadata__") entries.push_back(read_entry(header[name], name, file));
  }

  const size_t data_start = kLengthBytes + header_text.size();
  const uint64_t needed = data_start + check_contiguous(entries, file);
  if (contents.size() < needed) fail_cut_off(file, contents.size(), needed);
  if (contents.size() > needed) {
    fail(ErrorKind::invalid_input, "{} is damaged: it has {} bytes but its header accounts for {}", file,
         contents.size(), needed);
  }

  std::vector<StoredTensor> tensors;
  for (Entry& entry : entries) {
    entry.tensor.bytes = contents.substr(data_start + entry.begin, entry.end - entry.begin);
    tensors.push_back(std::move(entry.tensor));
  }
  return tensors;
}

std::string describe_shape(const std::vector<int64_t>& shape) {
  std::vector<std::string> extents(shape.size());
  std::ranges::transform(shape, extents.begin(), [](int64_t extent) { return std::to_string(extent); });
  return fmt::format("[{}]", join(extents, ", "));
}

}  // namespace tilewright
