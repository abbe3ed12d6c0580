#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/http/route.h"

namespace tilewright::server {

struct HttpOptions {
  std::string host = "127.0.0.1";
  int64_t port = 30000;  // 0 takes any that is free
  std::string api_key;   // if there is one, every route but the probes needs it
  int64_t largest_body = int64_t{16} << 20;
  int64_t max_answer_bytes = int64_t{512} << 20;  // of all answers together
  std::vector<std::string> allowed_origins, allowed_hosts;
  // For a connection to begin a request, for that to arrive whole, and for a reader to take any of its answer.
  double idle_seconds = 60;
};

// Both are called on the I/O thread.
struct HttpEvents {
  std::function<void(std::string_view route, int status)> on_response;  // `route` is empty for an unknown path
  std::function<void(int number)> on_signal;                            // SIGINT or SIGTERM
};

// HTTP/1.1 on one thread that never waits for a client, with worker threads for the handlers.
class HttpServer {
 public:
  // Listens at once. Throws `invalid_input` for an unknown host, and `io` if the port cannot be had.
  HttpServer(const HttpOptions& options, Routes routes, HttpEvents events);
  ~HttpServer();

  // With the port that it got.
  std::string url() const;
  bool is_on_loopback() const;

  // Serves on the calling thread, until `drain` has been called and the last request is answered.
  void run();

  // These two are safe on any thread. Until `open`, all but the probes are refused with 503.
  void open();
  // Takes no more connections or requests.
  void drain();

 private:
  class Listener;

  std::unique_ptr<Listener> listener_;
};

}  // namespace tilewright::server
