#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/http/request_reader.h"

namespace tilewright::server {

// Keeps web pages from using the server through their visitors' browsers, which can reach addresses that the pages'
// authors can't. Other clients say nothing of a page, and pass.
class BrowserGuard {
 public:
  // Either list may have "*". Throws `invalid_input` for an entry that no browser would ever send.
  BrowserGuard(const std::vector<std::string>& allowed_origins, const std::vector<std::string>& allowed_hosts);

  // From now on a request must be addressed to this name, an allowed one, or one that no stranger can own. Otherwise a
  // page could point its own name at this server, and so count as the server's own.
  void check_hosts(std::string_view own_name);

  // Throws HttpError 403.
  void check(const RequestHead& head) const;
  // The header lines that let an allowed page send this request and read its answer, each with its line break.
  std::string cors_headers(const RequestHead& head) const;

 private:
  bool allows_origin(std::string_view origin) const;
  bool allows_host(std::string_view host) const;

  std::vector<std::string> origins_, hosts_;
  bool checks_hosts_;
};

// Whether a browser is only asking if its page may send a request.
inline bool is_preflight(const RequestHead& head) { return head.method == "OPTIONS" && head.origin.has_value(); }

}  // namespace tilewright::server
