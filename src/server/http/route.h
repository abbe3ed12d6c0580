#pragma once

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/answer_budget.h"

// What a route sees of HTTP. Nothing here knows a socket.
namespace tilewright::server {

constexpr std::string_view kJson = "application/json";
constexpr std::string_view kEventStream = "text/event-stream";

// A BodySource stops when it has written this much, and goes on once the client has taken it.
constexpr size_t kPieceBytes = size_t{256} << 10;
// For estimates against the AnswerBudget: what a container and its block of memory cost beyond their contents, and how
// many times over a text is in memory while JsonObject nests it.
constexpr size_t kAllocationBytes = 48;
constexpr size_t kCopiesWhileWriting = 5;

// A refusal with a status of its own. An `Error` of kind `invalid_input` or `unsupported` is answered with 400, and any
// other exception with 500.
class HttpError : public std::runtime_error {
 public:
  HttpError(int status, const std::string& message) : std::runtime_error(message), status_(status) {}
  int status() const { return status_; }

 private:
  int status_;
};

// Says that a BodySource may have more. It is cheap, and safe on any thread, even after the client has gone.
using Wake = std::function<void()>;

struct HttpRequest {
  std::string method;
  std::string path;  // without the query
  std::string body;
  std::string credential;  // from the Authorization header, whether or not the server has a key
  Wake wake;
  // What a handler keeps or builds for its answer counts here. The connection counts a body once it has it.
  std::shared_ptr<AnswerBudget::Share> share;
};

// A body that takes time to make. It is destroyed as soon as it is complete or the client has gone.
class BodySource {
 public:
  virtual ~BodySource() = default;

  // Appends what is ready, which may be nothing, and returns whether the body is complete. It never waits. It is called
  // once at first and again after a wake, on one thread at a time, and only when the client has taken all that came
  // before: so a slow reader has much ready. Past kPieceBytes a source should leave the rest, and wake itself.
  //
  // The status goes out with the first bytes, so until then an exception is answered as a handler's is. After them, it
  // ends an event stream with `data: ` and the route's error, and cuts any other body short.
  virtual bool pull(std::string& out) = 0;
};

struct HttpResponse {
  int status = 200;
  std::string content_type{kJson};
  std::string body;
  std::unique_ptr<BodySource> source;  // in place of `body`. Each pull is sent at once.
};

// Runs on a worker thread, beside other handlers, so it may take its time over parsing and tokenising.
using Handler = std::function<HttpResponse(const HttpRequest&)>;
// The JSON body of a refusal, on one line. `message` may quote a client's bytes, so it may not be UTF-8.
using ErrorFormat = std::function<std::string(int status, std::string_view message)>;

struct Route {
  std::string method;
  std::string path;  // one that ends in * matches every path that begins with the rest
  Handler handler;
  // Also for what the server refuses before the handler runs: 401, 403, 405, 408, 413, 431 and 503.
  ErrorFormat error_format;
  // A probe needs no API key, is answered while the model loads, and runs on the I/O thread, so it must be quick.
  bool is_probe = false;
};

// A path that none has gets 404 in the error format of the first.
using Routes = std::vector<Route>;

}  // namespace tilewright::server
