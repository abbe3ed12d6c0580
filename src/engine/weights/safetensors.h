#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"

namespace tilewright {

// A tensor as a file holds it: dense, at any alignment.
struct StoredTensor {
  bool is_one_value() const { return dtype && std::ssize(bytes) == size_of(*dtype); }

  std::string name;
  std::string file;            // fit for a message
  std::string type_name;       // as the file spells it
  std::optional<DType> dtype;  // empty for a type that the engine cannot load; uint8 for F8_E8M0
  std::vector<int64_t> shape;
  std::string_view bytes;
};

// Views into `contents`, which is the whole of a .safetensors file. Throws `invalid_input` if it is cut off or its
// header is damaged. The format has no checksum, so damage to the values themselves goes unseen.
std::vector<StoredTensor> parse_safetensors(std::string_view contents, const std::string& file);

// Like "[576, 1536]".
std::string describe_shape(const std::vector<int64_t>& shape);

}  // namespace tilewright
