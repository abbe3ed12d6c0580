#include "hub/hub_client.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <utility>

#include "hub/backoff.h"
#include "support/environment.h"
#include "support/strings.h"

namespace tilewright {
namespace {

constexpr int kMaxRedirects = 10;
constexpr long kOk = 200, kPartialContent = 206, kUnauthorized = 401, kForbidden = 403, kNotFound = 404;
constexpr long kRequestTimeout = 408, kTooManyRequests = 429, kFirstServerError = 500;

long seconds_from(const char* variable, double fallback) {
  constexpr double kDay = 86400;
  const double seconds = parse_real(environment_variable(variable).value_or("")).value_or(fallback);
  return std::lround(std::clamp(seconds, 1.0, kDay));
}

// A large file lives on another host, and the hub describes it in the x-linked- headers of its redirect.
bool describes_linked_file(const HttpResponse& response) {
  return !response.header("x-linked-etag").empty() && !response.header("x-linked-size").empty();
}

std::string bare_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

// The hub's own limiter says it as in `RateLimit: "resolvers";r=0;t=55`.
std::optional<int64_t> seconds_to_wait(const HttpResponse& response) {
  if (response.retry_after || response.status != kTooManyRequests) return response.retry_after;
  const std::string limit = response.header("ratelimit");
  for (const std::string_view part : split(limit, ';')) {
    if (trim(part).starts_with("t=")) return parse_integer(trim(part).substr(2));
  }
  return std::nullopt;
}

}  // namespace

bool is_plain_name(std::string_view name) {
  constexpr size_t kLongestName = 200;
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return !name.empty() && name.size() <= kLongestName && name.front() != '.' && std::ranges::all_of(name, plain);
}

HubClient::HubClient(std::string token, std::stop_token stop)
    : endpoint_(environment_variable("HF_ENDPOINT").value_or("https://huggingface.co")),
      origin_(origin_of(endpoint_)),
      token_(std::move(token)),
      stop_(std::move(stop)) {
  while (endpoint_.ends_with('/')) endpoint_.pop_back();
  if (!std::ranges::all_of(token_, [](unsigned char c) { return std::isgraph(c) != 0; })) {
    fail(ErrorKind::invalid_input, "the hub token holds a space or a character that no token has; check HF_TOKEN");
  }
}

HttpResponse HubClient::send_following_redirects(HttpRequest request) const {
  request.stop = stop_;
  std::string commit;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    request.bearer_token = origin_of(request.url) == origin_ ? token_ : "";
    HttpResponse response = send_request(request);
    if (!commit.empty()) response.headers["x-repo-commit"] = commit;
    if (response.redirect.empty() || (!request.receive && describes_linked_file(response))) return response;
    commit = response.header("x-repo-commit");
    request.url = response.redirect;
  }
  throw NetworkError(fmt::format("{} redirects more than {} times", origin_, kMaxRedirects));
}

void HubClient::fail_with(const HttpResponse& response) const {
  std::string message = fmt::format("{} answers HTTP {}", origin_, response.status);
  if (const std::string code = response.header("x-error-code"); !code.empty()) message += " " + in_quotes(code);
  if (response.status == kRequestTimeout || response.status == kTooManyRequests ||
      response.status >= kFirstServerError) {
    throw HubBusy(message, seconds_to_wait(response));
  }
  if (response.status == kUnauthorized || response.status == kForbidden) {
    message += fmt::format(": the name is wrong, or the model is private or gated and {}",
                           token_.empty() ? "needs HF_TOKEN" : "your token gives no access to it");
  }
  throw NetworkError(message);
}

RemoteFile HubClient::describe_once(const std::string& repository, const std::string& revision,
                                    const std::string& name) const {
  RemoteFile file{.url = fmt::format("{}/{}/resolve/{}/{}", endpoint_, repository, revision, name)};
  const HttpResponse response =
      send_following_redirects({.url = file.url, .patience_seconds = seconds_from("HF_HUB_ETAG_TIMEOUT", 10)});
  file.commit = response.header("x-repo-commit");
  // A repository or a commit that has gone gets 404 too, which says nothing of the file. A mirror may give no code.
  const std::string code = response.header("x-error-code");
  if (response.status == kNotFound && (code.empty() || code == "EntryNotFound")) return file;
  if (response.status != kOk && response.redirect.empty()) fail_with(response);

  const bool linked = describes_linked_file(response);
  file.exists = true;
  file.etag = bare_etag(response.header(response.header("x-linked-etag").empty() ? "etag" : "x-linked-etag"));
  file.bytes = parse_integer(response.header(linked ? "x-linked-size" : "content-length")).value_or(-1);
  // The first two become file names.
  if (!is_plain_name(file.commit) || !is_plain_name(file.etag) || file.bytes < 0) {
    throw NetworkError(fmt::format("{} gives no valid commit, ETag and size, as a model hub would", origin_));
  }
  if (!ContentHash::is_hash(file.etag)) {
    throw NetworkError(fmt::format("{} gives the ETag {}, which is no SHA-256 or git hash to check a download by",
                                   origin_, in_quotes(file.etag)));
  }
  // The branch may move before the download starts.
  file.url = fmt::format("{}/{}/resolve/{}/{}", endpoint_, repository, file.commit, name);
  return file;
}

RemoteFile HubClient::describe(const std::string& repository, const std::string& revision,
                               const std::string& name) const {
  for (Backoff backoff;;) {
    try {
      return describe_once(repository, revision, name);
    } catch (const TransientError& error) {
      backoff.wait_after(error, stop_);
    }
  }
}

void HubClient::download_rest(const RemoteFile& file, Draft& draft, const std::function<void(int64_t)>& report) const {
  bool first_piece = true;
  const auto receive = [&](const HttpResponse& response, std::string_view piece) {
    if (std::exchange(first_piece, false)) {
      if (response.status != kPartialContent) {
        draft.clear();  // this server knows no ranges, and sends it all
      } else if (!response.header("content-range").starts_with(fmt::format("bytes {}-", draft.size()))) {
        throw TransientError(fmt::format("{} sends another range than the one asked for", origin_));
      }
    }
    if (draft.size() + std::ssize(piece) > file.bytes) {
      draft.clear();
      throw TransientError(fmt::format("{} sends more than the {} bytes that it announced", origin_, file.bytes));
    }
    draft.append(piece);
    report(draft.size());
  };
  const HttpResponse response =
      send_following_redirects({.url = file.url,
                                .first_byte = draft.size(),
                                .patience_seconds = seconds_from("HF_HUB_DOWNLOAD_TIMEOUT", 30),
                                .receive = receive});
  if (response.status != kOk && response.status != kPartialContent) fail_with(response);
  if (draft.size() < file.bytes) {
    throw TransientError(fmt::format("{} sent {} of {} bytes", origin_, draft.size(), file.bytes));
  }
}

void HubClient::download(const RemoteFile& file, Draft& draft, const std::function<void(int64_t)>& report) const {
  Backoff backoff;
  for (int64_t max_held = draft.size(); draft.size() < file.bytes; max_held = std::max(max_held, draft.size())) {
    try {
      download_rest(file, draft, report);
    } catch (const TransientError& error) {
      // Only tries that gain nothing count, so a large file gets through a line that often breaks.
      if (draft.size() > max_held) {
        backoff = {};
      } else {
        backoff.wait_after(error, stop_);
      }
    }
  }
}

}  // namespace tilewright
