#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace tilewright {

enum class ErrorKind {
  invalid_input,  // the caller's problem line, tensor, flag or file is wrong
  unsupported,    // well formed, but past a limit, or the device or compiler is absent
  compile,
  device,
  out_of_memory,
  io,
  internal,
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

// A kernel broke a rule of the device, as by an illegal address. Unlike other device errors, it would do so again.
class KernelFault : public Error {
 public:
  explicit KernelFault(const std::string& message) : Error(ErrorKind::device, message) {}
};

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tilewright
