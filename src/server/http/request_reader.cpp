#include "server/http/request_reader.h"

#include <fmt/core.h>

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <charconv>

#include "server/http/route.h"

namespace tilewright::server {
namespace {

namespace http = boost::beast::http;

std::string_view view_of(boost::beast::string_view text) { return {text.data(), text.size()}; }

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = 0;
    const char* digits = text.data() + at + 1;
    const bool is_escape =
        text[at] == '%' && at + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    decoded += is_escape ? static_cast<char>(byte) : text[at];
    if (is_escape) at += 2;
  }
  return decoded;
}

HttpError head_too_large() { return {431, fmt::format("the request's headers are over {} bytes", kLargestHead)}; }

HttpError body_too_large(size_t limit) {
  return {413, fmt::format("the request's body is over {} bytes, the server's --max-body-bytes", limit)};
}

}  // namespace

struct RequestReader::Parser : http::request_parser<http::string_body> {};

RequestReader::RequestReader(size_t largest_body) : parser_(std::make_unique<Parser>()), largest_body_(largest_body) {
  parser_->header_limit(kLargestHead);
  parser_->body_limit(largest_body);
}

RequestReader::~RequestReader() = default;

size_t RequestReader::parse(std::string_view input) {
  boost::beast::error_code error;
  const size_t used = parser_->put(boost::asio::const_buffer(input.data(), input.size()), error);
  if (error == http::error::header_limit) throw head_too_large();
  if (error == http::error::body_limit) throw body_too_large(largest_body_);
  if (error && error != http::error::need_more) throw HttpError(400, "this is not valid HTTP: " + error.message());
  return used;
}

bool RequestReader::read_head(std::string& input) {
  // Some clients end a body with a line break that they don't count.
  if (!has_begun()) input.erase(0, input.find_first_not_of("\r\n"));
  if (input.empty()) return false;
  const size_t used = parse(input);
  input.erase(0, used);
  head_bytes_ += used;
  // Beast's own limit starts again with each piece.
  if (head_bytes_ > kLargestHead) throw head_too_large();
  if (!parser_->is_header_done()) return false;
  if (parser_->content_length().value_or(0) > largest_body_) throw body_too_large(largest_body_);
  return true;
}

bool RequestReader::read_body(std::string& input) {
  std::string_view rest = input;
  for (size_t used = 1; used > 0 && !rest.empty() && !is_done(); rest.remove_prefix(used)) used = parse(rest);
  input.erase(0, input.size() - rest.size());
  // What is left of an unfinished body can only be a chunk's header, or the trailer.
  if (!is_done() && input.size() > kLargestHead) throw head_too_large();
  return is_done();
}

bool RequestReader::is_done() const { return parser_->is_done(); }

RequestHead RequestReader::head() const {
  const auto& request = parser_->get();
  const std::string_view target = view_of(request.target());
  const bool is_http_11 = request.version() >= 11;
  const auto field = [&](const char* name) { return std::string(view_of(request[name])); };
  const std::string site = field("Sec-Fetch-Site");
  return {.method = std::string(view_of(request.method_string())),
          .path = percent_decoded(target.substr(0, target.find('?'))),
          .authorization = field("Authorization"),
          .host = field("Host"),
          .origin = request.count("Origin") > 0 ? std::optional(field("Origin")) : std::nullopt,
          .is_cross_origin = site == "cross-site" || site == "same-site",
          .requested_headers = field("Access-Control-Request-Headers"),
          .keeps_alive = is_http_11 && parser_->is_header_done() && parser_->keep_alive(),
          .takes_chunks = is_http_11,
          .expects_continue = is_http_11 && boost::beast::iequals(request[http::field::expect], "100-continue")};
}

std::string& RequestReader::body() { return parser_->get().body(); }

std::string_view reason_phrase(int status) { return view_of(http::obsolete_reason(http::int_to_status(status))); }

}  // namespace tilewright::server
