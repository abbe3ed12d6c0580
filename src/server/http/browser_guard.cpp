#include "server/http/browser_guard.h"

#include <arpa/inet.h>

#include <algorithm>

#include "server/http/route.h"
#include "support/error.h"
#include "support/strings.h"

namespace tilewright::server {
namespace {

constexpr int kForbidden = 403;
constexpr std::string_view kAny = "*", kAfterScheme = "://";

// Of "name:port" or "[address]:port".
std::string name_in(std::string_view authority) {
  const size_t colon = authority.find(':', authority.starts_with('[') ? authority.find(']') : 0);
  return to_lower(authority.substr(0, colon));
}

// Public DNS has no say over an address, a name with no dot, or one under localhost.
bool is_beyond_dns(const std::string& name) {
  in_addr address{};
  return name.starts_with('[') || name.find('.') == std::string::npos || name.ends_with(".localhost") ||
         inet_pton(AF_INET, name.c_str(), &address) == 1;
}

// As a browser spells it: in lower case, with no final slash and no default port.
std::string read_origin(std::string_view given) {
  std::string origin = to_lower(given);
  if (origin.ends_with('/')) origin.pop_back();
  const size_t mark = origin.find(kAfterScheme);
  if (mark == std::string::npos || origin.find_first_of("/* ", mark + kAfterScheme.size()) != std::string::npos) {
    fail(ErrorKind::invalid_input, "--allowed-origins has {}; expected * or an origin such as http://localhost:3000",
         in_quotes(given));
  }
  const bool has_default_port = (origin.starts_with("http:") && origin.ends_with(":80")) ||
                                (origin.starts_with("https:") && origin.ends_with(":443"));
  return has_default_port ? origin.substr(0, origin.rfind(':')) : origin;
}

bool lists(const std::vector<std::string>& list, std::string_view value) {
  return std::ranges::any_of(list, [&](const std::string& entry) { return entry == kAny || entry == value; });
}

}  // namespace

BrowserGuard::BrowserGuard(const std::vector<std::string>& allowed_origins,
                           const std::vector<std::string>& allowed_hosts)
    : checks_hosts_(!allowed_hosts.empty()) {
  for (const std::string& given : allowed_origins) {
    const std::string& origin = origins_.emplace_back(given == kAny ? given : read_origin(given));
    if (origin != kAny) hosts_.push_back(name_in(origin.substr(origin.find(kAfterScheme) + kAfterScheme.size())));
  }
  for (const std::string& given : allowed_hosts) {
    if (given != kAny && (given.empty() || given.find_first_of("/* ") != std::string::npos)) {
      fail(ErrorKind::invalid_input, "--allowed-hosts has {}; expected * or a name such as llm.example.com",
           in_quotes(given));
    }
    hosts_.push_back(name_in(given));
  }
}

void BrowserGuard::check_hosts(std::string_view own_name) {
  hosts_.push_back(to_lower(own_name));
  checks_hosts_ = true;
}

bool BrowserGuard::allows_origin(std::string_view origin) const { return lists(origins_, to_lower(origin)); }

bool BrowserGuard::allows_host(std::string_view host) const {
  const std::string name = name_in(host);
  return !checks_hosts_ || is_beyond_dns(name) || lists(hosts_, name);
}

void BrowserGuard::check(const RequestHead& head) const {
  if (!allows_host(head.host)) {
    throw HttpError(kForbidden,
                    fmt::format("the Host {} is not in the server's --allowed-hosts", in_quotes(head.host)));
  }
  if (head.origin && !allows_origin(*head.origin)) {
    throw HttpError(kForbidden,
                    fmt::format("the Origin {} is not in the server's --allowed-origins", in_quotes(*head.origin)));
  }
  // An image or a link makes a GET that names no origin.
  if (!head.origin && head.is_cross_origin && !lists(origins_, kAny)) {
    throw HttpError(kForbidden, "a web page sent this with no Origin to check against the server's --allowed-origins");
  }
}

std::string BrowserGuard::cors_headers(const RequestHead& head) const {
  if (origins_.empty()) return "";
  std::string lines = "Vary: Origin\r\n";
  if (!head.origin || !allows_origin(*head.origin)) return lines;
  lines += fmt::format("Access-Control-Allow-Origin: {}\r\n", printable(*head.origin));
  if (!is_preflight(head)) return lines + "Access-Control-Expose-Headers: Retry-After\r\n";
  return lines + fmt::format("Access-Control-Allow-Methods: GET, POST, PUT\r\nAccess-Control-Allow-Headers: {}\r\n",
                             printable(head.requested_headers));
}

}  // namespace tilewright::server
