#include "engine/hub/hub_client.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <utility>

#include "core/environment.h"
#include "core/log.h"
#include "core/strings.h"

namespace tilewright {
namespace {

constexpr int kMostRedirects = 10;
constexpr int kMostFruitlessTries = 3;
constexpr long kOk = 200, kPartialContent = 206, kUnauthorized = 401, kForbidden = 403, kNotFound = 404;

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

}  // namespace

bool is_plain_name(std::string_view name) {
  constexpr size_t kLongestName = 200;
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return !name.empty() && name.size() <= kLongestName && name.front() != '.' && std::ranges::all_of(name, plain);
}

HubClient::HubClient(std::string token)
    : endpoint_(environment_variable("HF_ENDPOINT").value_or("https://huggingface.co")),
      origin_(origin_of(endpoint_)),
      token_(std::move(token)) {
  while (endpoint_.ends_with('/')) endpoint_.pop_back();
  if (!std::ranges::all_of(token_, [](unsigned char c) { return std::isgraph(c) != 0; })) {
    fail(ErrorKind::invalid_input, "the hub token holds a space or a character that no token has; check HF_TOKEN");
  }
}

HttpResponse HubClient::send_following_redirects(HttpRequest request) const {
  std::string commit;
  for (int hop = 0; hop <= kMostRedirects; ++hop) {
    request.bearer_token = origin_of(request.url) == origin_ ? token_ : "";
    HttpResponse response = send_request(request);
    if (!commit.empty()) response.headers["x-repo-commit"] = commit;
    if (response.redirect.empty() || (!request.receive && describes_linked_file(response))) return response;
    commit = response.header("x-repo-commit");
    request.url = response.redirect;
  }
  throw NetworkError(fmt::format("{} redirects more than {} times", origin_, kMostRedirects));
}

void HubClient::fail_with(const HttpResponse& response) const {
  std::string advice;
  if (response.status == kUnauthorized || response.status == kForbidden) {
    advice = fmt::format(": the name is wrong, or the model is private or gated and {}",
                         token_.empty() ? "needs HF_TOKEN" : "your token gives no access to it");
  }
  throw NetworkError(fmt::format("{} answers HTTP {}{}", origin_, response.status, advice));
}

RemoteFile HubClient::describe(const std::string& repository, const std::string& revision,
                               const std::string& name) const {
  RemoteFile file{.url = fmt::format("{}/{}/resolve/{}/{}", endpoint_, repository, revision, name)};
  const HttpResponse response =
      send_following_redirects({.url = file.url, .patience_seconds = seconds_from("HF_HUB_ETAG_TIMEOUT", 10)});
  file.commit = response.header("x-repo-commit");
  if (response.status == kNotFound) return file;
  if (response.status != kOk && response.redirect.empty()) fail_with(response);

  const bool linked = describes_linked_file(response);
  file.exists = true;
  file.etag = bare_etag(response.header(linked ? "x-linked-etag" : "etag"));
  file.bytes = parse_integer(response.header(linked ? "x-linked-size" : "content-length")).value_or(-1);
  // The first two become file names.
  if (!is_plain_name(file.commit) || !is_plain_name(file.etag) || file.bytes < 0) {
    throw NetworkError(fmt::format("{} gives no valid commit, ETag and size, as a model hub would", origin_));
  }
  // The branch may move before the download starts.
  file.url = fmt::format("{}/{}/resolve/{}/{}", endpoint_, repository, file.commit, name);
  return file;
}

void HubClient::download_rest(const RemoteFile& file, OpenFile& partial,
                              const std::function<void(int64_t)>& report) const {
  int64_t held = partial.size();
  bool first_piece = true;
  const auto receive = [&](const HttpResponse& response, std::string_view piece) {
    if (std::exchange(first_piece, false)) {
      if (response.status != kPartialContent) {
        partial.clear();  // this server knows no ranges, and sends it all
        held = 0;
      } else if (!response.header("content-range").starts_with(fmt::format("bytes {}-", held))) {
        throw NetworkError(fmt::format("{} sends another range than the one asked for", origin_));
      }
    }
    held += std::ssize(piece);
    if (held > file.bytes) {
      partial.clear();
      fail(ErrorKind::io, "{} sends more than the {} bytes that it announced", origin_, file.bytes);
    }
    partial.append(piece);
    report(held);
  };
  const HttpResponse response =
      send_following_redirects({.url = file.url,
                                .first_byte = held,
                                .patience_seconds = seconds_from("HF_HUB_DOWNLOAD_TIMEOUT", 30),
                                .receive = receive});
  if (response.status != kOk && response.status != kPartialContent) fail_with(response);
  if (held < file.bytes) throw NetworkError(fmt::format("{} sent {} of {} bytes", origin_, held, file.bytes));
}

void HubClient::download(const RemoteFile& file, OpenFile& partial, const std::function<void(int64_t)>& report) const {
  if (partial.size() > file.bytes) partial.clear();
  int64_t most_held = partial.size();
  for (int fruitless = 0; partial.size() < file.bytes;) {
    try {
      download_rest(file, partial, report);
    } catch (const NetworkError& error) {
      fruitless = partial.size() > most_held ? 0 : fruitless + 1;
      most_held = std::max(most_held, partial.size());
      if (fruitless == kMostFruitlessTries) {
        if (partial.size() == 0) throw;
        throw NetworkError(fmt::format("{}; the next run resumes from byte {}", error.what(), partial.size()));
      }
      log_at(LogLevel::info, "resuming a download: {}", error.what());
    }
  }
}

}  // namespace tilewright
