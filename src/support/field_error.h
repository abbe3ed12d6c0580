#pragma once

#include <string>
#include <utility>

#include "support/error.h"

namespace tilewright {

// An error about one field of a request or a document. Its message names the field too.
class FieldError : public Error {
 public:
  FieldError(ErrorKind kind, std::string field, const std::string& message)
      : Error(kind, message), field_(std::move(field)) {}

  // Like "temperature" or "messages[0].role".
  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

// As `fail`, for `invalid_input`.
template <class... Args>
[[noreturn]] void refuse_field(const std::string& field, fmt::format_string<Args...> format, Args&&... args) {
  throw FieldError(ErrorKind::invalid_input, field, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tilewright
