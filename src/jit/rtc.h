#pragma once

#include <cstddef>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.h"
#include "support/shared_library.h"

// What NVRTC and hipRTC have in common.
namespace tilewright {

// Each returns zero on success, except error_text.
struct RtcCalls {
  using Program = void*;

  EntryPoint<const char*(int status)> error_text;
  EntryPoint<int(Program*, const char* source, const char* name, int headers, const char**, const char**)> create;
  EntryPoint<int(Program*)> destroy;
  EntryPoint<int(Program, int options, const char**)> compile;
  EntryPoint<int(Program, size_t*)> log_size;
  EntryPoint<int(Program, char*)> log;
  EntryPoint<int(Program, size_t*)> code_size;
  EntryPoint<int(Program, char*)> code;
};

struct RtcOutput {
  std::string code;
  std::string log;
};

// Throws a `compile` error that starts with `label` and holds the log.
RtcOutput run_rtc(const RtcCalls& calls, std::string_view label, const std::string& translation_unit,
                  const std::vector<std::string>& options);

// The library that `variable` names, or else those that the search finds.
std::vector<std::filesystem::path> find_rtc_libraries(const char* variable, const LibrarySearch& search);

// Constructs a `Library` from its path at first use, since loading a compiler takes far longer than a warm prepare.
template <class Library>
class LazyLibrary {
 public:
  explicit LazyLibrary(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }

  const std::optional<std::string>& why_unusable() const {
    std::call_once(once_, [this] {
      try {
        library_.emplace(path_);
      } catch (const Error& error) {
        why_unusable_ = error.what();
      }
    });
    return why_unusable_;
  }

  const Library& get() const {
    if (why_unusable()) throw Error(ErrorKind::unsupported, *why_unusable_);
    return *library_;
  }

 private:
  std::filesystem::path path_;
  mutable std::once_flag once_;
  mutable std::optional<Library> library_;
  mutable std::optional<std::string> why_unusable_;
};

}  // namespace tilewright
