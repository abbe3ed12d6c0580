#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>

#include "hub/draft.h"
#include "hub/http.h"

namespace tilewright {

// What the hub says about one file of a repository.
struct RemoteFile {
  bool exists = false;
  std::string commit;  // may be empty for a file that doesn't exist
  std::string etag;    // the hash of the contents
  int64_t bytes = 0;
  std::string url;
};

// Whether `name` can stand in a URL and in a path as it is, and names nothing outside its folder.
bool is_plain_name(std::string_view name);

// Talks to the hub that HF_ENDPOINT names. The token goes to that scheme, host and port alone.
class HubClient {
 public:
  // Once `stop` is requested, every call ends with TransferStopped.
  explicit HubClient(std::string token, std::stop_token stop = {});

  // These try again while the hub is busy or silent, and throw NetworkError if it stays so, or refuses.
  RemoteFile describe(const std::string& repository, const std::string& revision, const std::string& name) const;
  // Appends what `draft` lacks. Reports the bytes held so far.
  void download(const RemoteFile& file, Draft& draft, const std::function<void(int64_t)>& report) const;

  // As `describe`, with one try.
  RemoteFile describe_once(const std::string& repository, const std::string& revision, const std::string& name) const;

 private:
  HttpResponse send_following_redirects(HttpRequest request) const;
  void download_rest(const RemoteFile& file, Draft& draft, const std::function<void(int64_t)>& report) const;
  [[noreturn]] void fail_with(const HttpResponse& response) const;

  std::string endpoint_;
  std::string origin_;
  std::string token_;
  std::stop_token stop_;
};

}  // namespace tilewright
