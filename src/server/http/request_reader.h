#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace tilewright::server {

// Of the request line and the header fields together.
constexpr size_t kLargestHead = size_t{32} << 10;

struct RequestHead {
  std::string method;
  std::string path;  // decoded, and without the query
  std::string authorization;
  std::string host;
  // These three come from browsers.
  std::optional<std::string> origin;
  bool is_cross_origin = false;   // by Sec-Fetch-Site
  std::string requested_headers;  // of a preflight
  bool keeps_alive = false;
  bool takes_chunks = false;  // HTTP/1.0 doesn't
  bool expects_continue = false;
};

// Parses one HTTP/1 request, from pieces of any size.
class RequestReader {
 public:
  explicit RequestReader(size_t largest_body);
  ~RequestReader();

  // Each removes from `input` what it can use, and returns whether its part is complete. Throws HttpError.
  bool read_head(std::string& input);
  bool read_body(std::string& input);

  bool has_begun() const { return head_bytes_ > 0; }
  bool is_done() const;
  // As far as it has been read, so that even a bad request can be refused in its route's format.
  RequestHead head() const;
  std::string& body();

 private:
  struct Parser;

  size_t parse(std::string_view input);

  std::unique_ptr<Parser> parser_;
  size_t largest_body_;
  size_t head_bytes_ = 0;
};

// Like "Not Found".
std::string_view reason_phrase(int status);

}  // namespace tilewright::server
