#include "hub/system_library.h"

#include <vector>

#include "hub/http.h"
#include "support/environment.h"

namespace tilewright {

SharedLibrary load_library(const SystemLibrary& library) {
  std::vector<std::string> paths{library.soname, library.built_with};
  if (const auto named = environment_variable(library.variable)) paths = {*named};
  std::string first_reason;
  for (const std::string& path : paths) {
    try {
      return SharedLibrary(path);
    } catch (const Error& error) {
      if (first_reason.empty()) first_reason = error.what();
    }
  }
  throw NetworkError(fmt::format("{}; install the package {}, or set {} to the library's path", first_reason,
                                 library.packages, library.variable));
}

}  // namespace tilewright
