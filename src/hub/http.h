#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "support/error.h"

namespace tilewright {

// The hub can't be asked, or gives no usable answer.
class NetworkError : public Error {
 public:
  explicit NetworkError(const std::string& message) : Error(ErrorKind::io, message) {}
};

// One that another try may not meet.
class TransientError : public NetworkError {
 public:
  using NetworkError::NetworkError;
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string, std::less<>> headers;  // by their names in lower case
  std::string redirect;                                     // an absolute URL, or empty
  std::optional<int64_t> retry_after;                       // in seconds

  // Empty if there is no such header.
  std::string header(std::string_view name) const;
};

struct HttpRequest {
  std::string url;
  std::string bearer_token;
  int64_t first_byte = 0;
  long patience_seconds = 10;  // with nothing received
  // Takes the body of a successful response, piece by piece. Without it the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> receive;
  std::stop_token stop;  // heeded within about a second
};

// One exchange: it follows no redirect, so the caller decides who sees the token. Honours the proxy and CA variables.
// Throws TransientError for no answer, or only part of one, and TransferStopped.
HttpResponse send_request(const HttpRequest& request);

// Like "https://example.org:443". It leaves out any password, so it is safe to print.
std::string origin_of(const std::string& url);

}  // namespace tilewright
