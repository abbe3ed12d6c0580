#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <optional>
#include <string>

// Skips a test whose compiler or oracle is not installed. CI installs them all, so there it fails instead.
#define TW_REQUIRE_TOOL(present, what)                                    \
  if (!(present)) {                                                       \
    if (::tilewright::test::in_ci()) FAIL() << "CI must have " << (what); \
    GTEST_SKIP() << "needs " << (what) << "; run tools/setup --dev";      \
  }

namespace tilewright::test {

bool in_ci();
// Whether `tools/test --long` is running, in which a test may try many more cases.
bool long_mode();

std::filesystem::path source_folder();
std::filesystem::path build_folder();
// Where `tools/setup --dev` installs compilers and oracles: hip/, cuda-tools/, nvrtc12/ and python/.
std::filesystem::path dev_folder();

// Points the cache and the config folder into the build folder, and names the hipRTC of dev_folder().
void isolate_from_user_folders();

class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// Sets a variable (or unsets it, given nullopt) until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(std::string name, const std::optional<std::string>& value);
  ~ScopedVariable();
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  std::string name_;
  std::optional<std::string> previous_;
};

// The message of what `action` throws, for use with HasSubstr.
template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace tilewright::test
