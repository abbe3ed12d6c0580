#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "engine/hub/http.h"
#include "engine/open_file.h"

namespace tilewright {

// What the hub says about one file of a repository.
struct RemoteFile {
  bool exists = false;
  std::string commit;  // may be empty for a file that doesn't exist
  std::string etag;    // names the contents
  int64_t bytes = 0;
  std::string url;
};

// Whether `name` can stand in a URL and in a path as it is, and names nothing outside its folder.
bool is_plain_name(std::string_view name);

// Talks to the hub that HF_ENDPOINT names. The token goes to that scheme, host and port alone.
class HubClient {
 public:
  explicit HubClient(std::string token);

  // Throws NetworkError if the hub doesn't answer, is out of order or refuses.
  RemoteFile describe(const std::string& repository, const std::string& revision, const std::string& name) const;
  // Appends what `partial` lacks, and carries on after a broken connection. Reports the bytes held so far.
  void download(const RemoteFile& file, OpenFile& partial, const std::function<void(int64_t)>& report) const;

 private:
  HttpResponse send_following_redirects(HttpRequest request) const;
  void download_rest(const RemoteFile& file, OpenFile& partial, const std::function<void(int64_t)>& report) const;
  [[noreturn]] void fail_with(const HttpResponse& response) const;

  std::string endpoint_;
  std::string origin_;
  std::string token_;
};

}  // namespace tilewright
