#include "tests/support/environment.h"

#include <cstdlib>
#include <utility>

#include "support/environment.h"
#include "support/error.h"

namespace tilewright::test {
namespace fs = std::filesystem;
namespace {

void set_variable(const std::string& name, const std::optional<std::string>& value) {
  if (value) {
    setenv(name.c_str(), value->c_str(), 1);
  } else {
    unsetenv(name.c_str());
  }
}

}  // namespace

bool in_ci() { return environment_variable("CI").has_value(); }
bool long_mode() { return environment_variable("TILEWRIGHT_TEST_LONG").has_value(); }

fs::path source_folder() { return TILEWRIGHT_SOURCE_DIR; }
fs::path build_folder() { return TILEWRIGHT_BUILD_DIR; }

fs::path dev_folder() {
  if (auto folder = environment_variable("TILEWRIGHT_DEV_DIR")) return *folder;
  return xdg_folder("XDG_CACHE_HOME", ".cache") / "tilewright-dev";
}

void isolate_from_user_folders() {
  set_variable("TILEWRIGHT_CACHE_DIR", build_folder() / "tests/cache");
  set_variable("TILEWRIGHT_CONFIG_DIR", build_folder() / "tests/no-configs");
  const fs::path hiprtc = dev_folder() / "hip/lib/libhiprtc.so";
  if (!environment_variable("TILEWRIGHT_HIPRTC") && fs::exists(hiprtc)) set_variable("TILEWRIGHT_HIPRTC", hiprtc);
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = fs::temp_directory_path() / "tilewright-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fail(ErrorKind::io, "cannot create {}", pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

ScopedVariable::ScopedVariable(std::string name, const std::optional<std::string>& value)
    : name_(std::move(name)), previous_(environment_variable(name_.c_str())) {
  set_variable(name_, value);
}

ScopedVariable::~ScopedVariable() { set_variable(name_, previous_); }

}  // namespace tilewright::test
