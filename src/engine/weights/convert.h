#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/dtype.h"

namespace tilewright {

// The same values in another type, rounded to nearest. `bytes` may have any alignment.
std::string convert_values(std::string_view bytes, DType from, DType to);
std::string convert_values(std::span<const float> values, DType to);

}  // namespace tilewright
