#include "hub/http.h"

#include <algorithm>
#include <array>
#include <exception>
#include <memory>

#include "hub/side_by_side.h"
#include "hub/system_libraries.h"
#include "support/environment.h"
#include "support/strings.h"

namespace tilewright {
namespace {

constexpr long kConnectSeconds = 5;

struct CurlDeleter {
  void operator()(CURL* handle) const { libcurl().easy_cleanup(handle); }
  void operator()(char* text) const { libcurl().free(text); }
  void operator()(CURLU* url) const { libcurl().url_cleanup(url); }
};

struct Exchange {
  const HttpRequest& request;
  CURL* handle;
  HttpResponse response;
  std::exception_ptr failure;  // no exception may cross libcurl
};

size_t on_header(char* data, size_t /*one*/, size_t bytes, void* context) {
  auto& headers = static_cast<Exchange*>(context)->response.headers;
  const std::string_view line(data, bytes);
  if (line.starts_with("HTTP/")) {
    headers.clear();  // those were a proxy's
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    headers[to_lower(line.substr(0, colon))] = trim(line.substr(colon + 1));
  }
  return bytes;
}

size_t on_body(char* data, size_t /*one*/, size_t bytes, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  libcurl().easy_getinfo(exchange.handle, CURLINFO_RESPONSE_CODE, &exchange.response.status);
  try {
    if (exchange.response.status / 100 == 2) exchange.request.receive(exchange.response, {data, bytes});
    return bytes;
  } catch (...) {
    exchange.failure = std::current_exception();
    return 0;
  }
}

// libcurl calls it even while nothing arrives.
int on_progress(void* context, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_send*/, curl_off_t /*sent*/) {
  return static_cast<Exchange*>(context)->request.stop.stop_requested() ? 1 : 0;
}

// libcurl reads the proxy variables itself, but leaves these to its caller.
void trust_configured_authorities(CURL* handle) {
  for (const char* name : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const auto bundle = environment_variable(name)) {
      libcurl().easy_setopt(handle, CURLOPT_CAINFO, bundle->c_str());
      break;
    }
  }
  if (const auto folder = environment_variable("SSL_CERT_DIR")) {
    libcurl().easy_setopt(handle, CURLOPT_CAPATH, folder->c_str());
  }
}

void configure(CURL* handle, const HttpRequest& request) {
  libcurl().easy_setopt(handle, CURLOPT_URL, request.url.c_str());
  libcurl().easy_setopt(handle, CURLOPT_USERAGENT, fmt::format("tilewright/{}", version()).c_str());
  libcurl().easy_setopt(handle, CURLOPT_NOBODY, request.receive ? 0L : 1L);
  libcurl().easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  libcurl().easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  libcurl().easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  libcurl().easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, request.patience_seconds);
  if (request.first_byte > 0) {
    libcurl().easy_setopt(handle, CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
  }
  if (!request.bearer_token.empty()) {
    libcurl().easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    libcurl().easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }
  trust_configured_authorities(handle);
}

std::string part_of(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  libcurl().url_get(url, part, &text, CURLU_DEFAULT_PORT);
  const std::unique_ptr<char, CurlDeleter> owner(text);
  return text == nullptr ? "" : to_lower(text);
}

}  // namespace

std::string HttpResponse::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, CurlDeleter> parsed(libcurl().url());
  const bool valid = libcurl().url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK;
  const std::string scheme = part_of(parsed.get(), CURLUPART_SCHEME);
  if (!valid || (scheme != "http" && scheme != "https")) {
    fail(ErrorKind::invalid_input, "HF_ENDPOINT, or an address that the hub redirects to, is not an http or https URL");
  }
  return printable(
      fmt::format("{}://{}:{}", scheme, part_of(parsed.get(), CURLUPART_HOST), part_of(parsed.get(), CURLUPART_PORT)));
}

HttpResponse send_request(const HttpRequest& request) {
  const std::string origin = origin_of(request.url);
  std::array<char, CURL_ERROR_SIZE> detail{};
  const std::unique_ptr<CURL, CurlDeleter> handle(libcurl().easy_init());
  if (!handle) fail(ErrorKind::io, "libcurl cannot start");

  Exchange exchange{request, handle.get()};
  configure(handle.get(), request);
  libcurl().easy_setopt(handle.get(), CURLOPT_ERRORBUFFER, detail.data());
  libcurl().easy_setopt(handle.get(), CURLOPT_HEADERFUNCTION, on_header);
  libcurl().easy_setopt(handle.get(), CURLOPT_HEADERDATA, &exchange);
  libcurl().easy_setopt(handle.get(), CURLOPT_WRITEFUNCTION, on_body);
  libcurl().easy_setopt(handle.get(), CURLOPT_WRITEDATA, &exchange);
  libcurl().easy_setopt(handle.get(), CURLOPT_XFERINFOFUNCTION, on_progress);
  libcurl().easy_setopt(handle.get(), CURLOPT_XFERINFODATA, &exchange);
  libcurl().easy_setopt(handle.get(), CURLOPT_NOPROGRESS, 0L);

  const CURLcode result = libcurl().easy_perform(handle.get());
  if (exchange.failure) std::rethrow_exception(exchange.failure);
  if (result == CURLE_ABORTED_BY_CALLBACK) throw TransferStopped();
  if (result != CURLE_OK) {
    throw TransientError(
        fmt::format("{}: {}", origin, printable(detail[0] != '\0' ? detail.data() : libcurl().easy_strerror(result))));
  }
  char* redirect = nullptr;
  libcurl().easy_getinfo(handle.get(), CURLINFO_RESPONSE_CODE, &exchange.response.status);
  libcurl().easy_getinfo(handle.get(), CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) exchange.response.redirect = redirect;
  if (!exchange.response.header("retry-after").empty()) {
    curl_off_t seconds = 0;  // libcurl also reads the header's other form, a date
    libcurl().easy_getinfo(handle.get(), CURLINFO_RETRY_AFTER, &seconds);
    exchange.response.retry_after = std::max<int64_t>(seconds, 0);
  }
  return exchange.response;
}

}  // namespace tilewright
