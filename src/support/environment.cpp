#include "support/environment.h"

#include <cstdlib>

namespace tilewright {
namespace fs = std::filesystem;
namespace {

fs::path own_folder(const char* variable, const fs::path& parent, const char* name) {
  if (auto folder = environment_variable(variable)) return *folder;
  return parent.empty() ? parent : parent / name;
}

}  // namespace

const char* version() { return TILEWRIGHT_VERSION; }

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

fs::path xdg_folder(const char* variable, const char* under_home) {
  if (auto folder = environment_variable(variable)) return *folder;
  if (auto home = environment_variable("HOME")) return fs::path(*home) / under_home;
  return {};
}

fs::path default_cache_folder() {
  return own_folder("TILEWRIGHT_CACHE_DIR", xdg_folder("XDG_CACHE_HOME", ".cache"), "tilewright");
}

fs::path default_config_folder() {
  return own_folder("TILEWRIGHT_CONFIG_DIR", xdg_folder("XDG_CONFIG_HOME", ".config"), "tilewright/tuned_configs");
}

}  // namespace tilewright
