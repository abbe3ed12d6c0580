#pragma once

#include <string_view>

namespace tilewright {

// A file of the source tree that is built into the library (cmake/Embed.cmake).
struct EmbeddedFile {
  std::string_view path;
  std::string_view text;
};

}  // namespace tilewright
