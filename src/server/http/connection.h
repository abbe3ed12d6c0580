#pragma once

#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <memory>
#include <optional>
#include <set>

#include "server/http/browser_guard.h"
#include "server/http/http_server.h"
#include "server/http/request_reader.h"

namespace tilewright::server {

class Connection;

// What a server's connections share. All but `is_open` and `answers` belongs to the I/O thread.
struct Site {
  HttpOptions options;
  Routes routes;
  HttpEvents events;
  std::atomic<bool> is_open = false;
  bool is_draining = false;
  size_t body_bytes = 0;  // of all the requests that are arriving, or are with their handlers
  AnswerBudget answers{static_cast<size_t>(options.max_answer_bytes)};
  BrowserGuard guard{options.allowed_origins, options.allowed_hosts};

  boost::asio::io_context io{1};
  std::set<std::shared_ptr<Connection>> connections;
  // Large bodies have their own threads, so that a short prompt never queues behind one.
  boost::asio::thread_pool workers{4}, bulk_workers{2};
};

// One client's requests, one after another. It lives on the I/O thread, and lends work to the workers.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, boost::asio::ip::tcp::socket socket);

  void start();
  // Closes now, unless a request has begun.
  void close_if_idle();

 private:
  enum class Stage {
    head,
    body,
    handling,   // a worker has the request
    producing,  // a BodySource is at work
    finishing,  // the rest of the response is in output_
    lingering,  // it is all sent, and input is thrown away, since closing on that would reset the connection
    closed
  };

  // What a worker brings back from a BodySource.
  struct Pulled {
    bool is_complete = false;
    std::exception_ptr error;
    Hold hold;  // counts the piece on its way to the I/O thread
  };

  // A pull in the workers' queue. An eviction takes it back, so that its memory doesn't wait for that queue.
  struct QueuedPull {
    bool claim() { return !is_claimed.exchange(true); }

    HttpResponse response;
    std::atomic<bool> is_claimed = false;
  };

  void begin_request();
  void await_input();
  void receive();
  void parse();
  void accept_head();
  void hold_body_bytes(size_t bytes);

  void dispatch();
  Wake make_wake();
  void on_evicted();
  std::exception_ptr hold_output(size_t bytes);
  void on_handled(HttpResponse response, Hold hold);
  void pull();
  void on_pulled(HttpResponse response, Pulled pulled);
  void stream(std::string_view piece, bool is_last);

  void refuse(const std::exception_ptr& error);
  void respond(const HttpResponse& response);
  void write_head(const HttpResponse& response, std::string_view framing);
  void flush();
  void end_response();

  void expire_in(double seconds);
  void on_expiry();
  void close();

  Site& site_;
  boost::asio::ip::tcp::socket socket_;
  boost::asio::steady_timer timer_;
  Stage stage_ = Stage::head;

  std::string input_, output_;
  size_t sent_ = 0;  // of output_
  int unsent_ = 0;   // in the kernel, when the timer was last set for a slow reader
  bool awaits_input_ = false, awaits_room_ = false, input_has_ended_ = false;

  std::optional<RequestReader> reader_;
  RequestHead head_;
  const Route* route_ = nullptr;
  size_t body_bytes_ = 0;  // its share of the site's

  Hold output_hold_;       // of the answer's share
  HttpResponse response_;  // while it is produced. It has no source while a worker is pulling.
  std::weak_ptr<QueuedPull> queued_;
  bool is_woken_ = false, is_streaming_ = false;
  bool keeps_up_ = false;  // the last piece of the stream was small, and was sent at once
};

}  // namespace tilewright::server
