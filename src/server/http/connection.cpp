#include "server/http/connection.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <boost/asio/post.hpp>
#include <utility>

#include "server/http/router.h"

namespace tilewright::server {
namespace {

namespace asio = boost::asio;
using Socket = asio::ip::tcp::socket;
using ErrorCode = boost::system::error_code;

// One connection's turn on the I/O thread. It also bounds the later requests that are read ahead.
constexpr size_t kReadBytes = size_t{64} << 10;
// Tokenising this much takes some milliseconds.
constexpr size_t kBulkBytes = size_t{64} << 10;
constexpr size_t kSmallEventBytes = size_t{8} << 10;
constexpr size_t kLargestBodiesAtOnce = 16;
constexpr size_t kChunkFramingBytes = 32;
constexpr double kLingerSeconds = 5;

// So that the kernels of `cpu` keep their cores. On Linux it affects the calling thread alone.
void lower_priority() {
  constexpr int kNiceness = 10;
  [[maybe_unused]] static thread_local const int niceness = nice(kNiceness);
}

// What the kernel holds that the client has not taken.
int unsent_bytes(Socket& socket) {
  int bytes = 0;
  return ioctl(socket.native_handle(), TIOCOUTQ, &bytes) == 0 ? bytes : 0;
}

HttpResponse handle(const Route& route, const HttpRequest& request) {
  try {
    return route.handler(request);
  } catch (const std::exception&) {
    return error_response(route, std::current_exception());
  }
}

}  // namespace

Connection::Connection(Site& site, Socket socket) : site_(site), socket_(std::move(socket)), timer_(site.io) {}

void Connection::start() {
  ErrorCode error;
  socket_.non_blocking(true, error);
  if (!error) socket_.set_option(asio::ip::tcp::no_delay(true), error);
  error ? close() : begin_request();
}

void Connection::close_if_idle() {
  if (stage_ == Stage::head) receive();
  if (stage_ == Stage::head && !reader_->has_begun() && input_.empty()) close();
}

void Connection::begin_request() {
  stage_ = Stage::head;
  reader_.emplace(site_.options.largest_body);
  route_ = nullptr;
  is_streaming_ = false;
  output_hold_ = {};
  expire_in(site_.options.idle_seconds);
  // Posted, so that a run of pipelined requests neither recurses nor keeps the thread.
  asio::post(site_.io, [self = shared_from_this()] {
    if (self->stage_ == Stage::head) self->parse();
  });
}

void Connection::await_input() {
  if (std::exchange(awaits_input_, true)) return;
  socket_.async_wait(Socket::wait_read, [self = shared_from_this()](ErrorCode) {
    self->awaits_input_ = false;
    if (self->stage_ != Stage::closed) self->receive();
  });
}

void Connection::receive() {
  std::array<char, kReadBytes> bytes;
  ErrorCode error;
  const size_t count = socket_.read_some(asio::buffer(bytes), error);
  if (error && error != asio::error::would_block) input_has_ended_ = true;
  if (stage_ == Stage::head && count > 0 && !reader_->has_begun() && input_.empty()) {
    expire_in(site_.options.idle_seconds);
  }
  if (stage_ != Stage::lingering) input_.append(bytes.data(), count);

  if (stage_ == Stage::head || stage_ == Stage::body) return parse();
  if (stage_ != Stage::producing && stage_ != Stage::lingering) return;
  if (input_has_ended_) return close();
  // Reading must go on, since that is how a disconnect is seen. A client sends again what went unanswered.
  if (input_.size() > kReadBytes) {
    input_.resize(1);
    head_.keeps_alive = false;
  }
  await_input();
}

void Connection::parse() {
  try {
    if (stage_ == Stage::head && reader_->read_head(input_)) accept_head();
    if (stage_ == Stage::body) {
      const bool is_done = reader_->read_body(input_);
      hold_body_bytes(reader_->body().size());
      if (body_bytes_ >= kBulkBytes && site_.body_bytes > kLargestBodiesAtOnce * site_.options.largest_body) {
        throw HttpError(429, "the server is holding too many large requests; try again shortly");
      }
      if (is_done) return dispatch();
    }
  } catch (const std::exception&) {
    return refuse(std::current_exception());
  }
  if (stage_ != Stage::closed) input_has_ended_ ? close() : await_input();
}

void Connection::accept_head() {
  head_ = reader_->head();
  site_.guard.check(head_);
  // A browser sends it with no key and no body.
  if (is_preflight(head_) && reader_->is_done()) return respond({.body = "{}"});
  const Match match = match_route(site_.routes, head_.method, head_.path);
  if (!match.route->is_probe) check_api_key(site_.options.api_key, head_.authorization);
  if (match.refusal) std::rethrow_exception(match.refusal);
  if (!match.route->is_probe && !site_.is_open) throw HttpError(503, std::string(kStillLoading));
  route_ = match.route;
  stage_ = Stage::body;
  if (!head_.expects_continue || reader_->is_done()) return;
  output_ += "HTTP/1.1 100 Continue\r\n\r\n";
  flush();
}

void Connection::hold_body_bytes(size_t bytes) { site_.body_bytes += bytes - std::exchange(body_bytes_, bytes); }

void Connection::dispatch() {
  stage_ = Stage::handling;
  timer_.expires_at(asio::steady_timer::time_point::max());
  const auto share = site_.answers.open([weak = weak_from_this(), &io = site_.io] {
    asio::post(io, [weak] {
      if (const auto self = weak.lock()) self->on_evicted();
    });
  });
  output_hold_ = Hold(share);
  HttpRequest request{.method = head_.method,
                      .path = head_.path,
                      .body = std::move(reader_->body()),
                      .credential = std::string(credential_in(head_.authorization)),
                      .wake = make_wake(),
                      .share = share};
  if (route_->is_probe) return on_handled(handle(*route_, request), {});
  const bool is_bulk = request.body.size() >= kBulkBytes;
  // The connection goes back with the response, so that no worker is ever its last owner.
  asio::post(is_bulk ? site_.bulk_workers : site_.workers, [self = shared_from_this(), &io = site_.io, &route = *route_,
                                                            request = std::move(request), is_bulk]() mutable {
    if (is_bulk) lower_priority();
    HttpResponse response = handle(route, request);
    Hold hold(request.share);
    hold.resize(response.body.size());
    asio::post(io, [self = std::move(self), response = std::move(response), hold = std::move(hold)]() mutable {
      self->on_handled(std::move(response), std::move(hold));
    });
  });
}

Wake Connection::make_wake() {
  return [weak = weak_from_this(), &io = site_.io, is_posted = std::make_shared<std::atomic<bool>>()] {
    if (is_posted->exchange(true)) return;
    asio::post(io, [weak, is_posted] {
      is_posted->exchange(false);
      if (const auto self = weak.lock()) {
        self->is_woken_ = true;
        self->pull();
      }
    });
  };
}

// A client that has left some output untaken can't be told why. Any other is, by the next pull or its handler's return.
void Connection::on_evicted() {
  if (!output_hold_.is_evicted()) return;  // that was an earlier request's
  if (!output_.empty()) return close();
  if (const auto queued = queued_.lock(); queued && queued->claim()) response_ = std::move(queued->response);
  is_woken_ = true;
  pull();
}

// Gives the refusal, if the answer is evicted. That is small, and is sent uncounted.
std::exception_ptr Connection::hold_output(size_t bytes) {
  try {
    output_hold_.reserve(bytes);
    return nullptr;
  } catch (const HttpError&) {
    output_hold_ = {};
    return std::current_exception();
  }
}

void Connection::on_handled(HttpResponse response, Hold hold) {
  hold_body_bytes(0);
  hold.resize(0);
  if (stage_ == Stage::closed) return;
  if (const auto refusal = hold_output(response.body.size())) response = error_response(*route_, refusal);
  if (!response.source) return respond(response);
  stage_ = Stage::producing;
  response_ = std::move(response);
  is_woken_ = true;
  receive();
  pull();
}

void Connection::pull() {
  if (stage_ != Stage::producing || !response_.source || !output_.empty() || !std::exchange(is_woken_, false)) return;
  const auto pull_into = [](HttpResponse& response, Hold hold) {
    Pulled pulled{.hold = std::move(hold)};
    try {
      pulled.hold.check();
      pulled.is_complete = response.source->pull(response.body);
      pulled.hold.resize(response.body.size());
    } catch (const std::exception&) {
      pulled.error = std::current_exception();
    }
    return pulled;
  };
  HttpResponse response = std::exchange(response_, {});
  if ((is_streaming_ && keeps_up_) || output_hold_.is_evicted()) {
    Pulled pulled = pull_into(response, output_hold_.another());
    return on_pulled(std::move(response), std::move(pulled));
  }
  // An event is usually small, but a whole answer, an echoed prompt or a backlog can take long to write out.
  const auto queued = std::make_shared<QueuedPull>();
  queued->response = std::move(response);
  queued_ = queued;
  asio::post(site_.workers,
             [weak = weak_from_this(), &io = site_.io, queued, hold = output_hold_.another(), pull_into]() mutable {
               if (!queued->claim()) return;
               Pulled pulled = pull_into(queued->response, std::move(hold));
               asio::post(io, [weak, response = std::move(queued->response), pulled = std::move(pulled)]() mutable {
                 if (const auto self = weak.lock()) {
                   self->on_pulled(std::move(response), std::move(pulled));
                   self->pull();
                 }
               });
             });
}

void Connection::on_pulled(HttpResponse response, Pulled pulled) {
  if (stage_ == Stage::closed) return;
  pulled.hold.resize(0);
  if (const auto refusal = hold_output(response.body.size())) {
    pulled.error = refusal;
    response.body.clear();
  }
  if (pulled.is_complete || pulled.error) response.source.reset();
  const bool has_events = response.content_type == kEventStream;
  if (pulled.error) {
    const HttpResponse refusal = error_response(*route_, pulled.error);
    if (!is_streaming_) return respond(refusal);
    return has_events ? stream(fmt::format("{}data: {}\n\n", response.body, refusal.body), true) : close();
  }
  if (!has_events && !is_streaming_ && pulled.is_complete) return respond(response);
  response_ = std::move(response);
  stream(std::exchange(response_.body, {}), pulled.is_complete);
}

void Connection::stream(std::string_view piece, bool is_last) {
  if (piece.empty() && !is_last) return;
  if (!std::exchange(is_streaming_, true)) {
    write_head(response_, fmt::format("Cache-Control: no-cache\r\n{}",
                                      head_.takes_chunks ? "Transfer-Encoding: chunked\r\n" : ""));
  }
  if (!head_.takes_chunks) {
    output_ += piece;
  } else {
    output_.reserve(output_.size() + piece.size() + kChunkFramingBytes);
    if (!piece.empty()) output_.append(fmt::format("{:x}\r\n", piece.size())).append(piece).append("\r\n");
    if (is_last) output_ += "0\r\n\r\n";
  }
  if (is_last) stage_ = Stage::finishing;
  keeps_up_ = piece.size() <= kSmallEventBytes;
  flush();
}

void Connection::refuse(const std::exception_ptr& error) {
  head_ = reader_->head();
  // Nothing tells where the next request would begin.
  if (!reader_->is_done()) head_.keeps_alive = false;
  std::string().swap(reader_->body());
  hold_body_bytes(0);
  respond(error_response(*match_route(site_.routes, head_.method, head_.path).route, error));
}

void Connection::respond(const HttpResponse& response) {
  write_head(response, fmt::format("Content-Length: {}\r\n", response.body.size()));
  if (head_.method != "HEAD") output_ += response.body;
  stage_ = Stage::finishing;
  flush();
}

void Connection::write_head(const HttpResponse& response, std::string_view framing) {
  if (site_.is_draining) head_.keeps_alive = false;
  const Match match = match_route(site_.routes, head_.method, head_.path);
  site_.events.on_response(match.has_path ? std::string_view(match.route->path) : "", response.status);
  output_ +=
      fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}{}{}{}\r\n", response.status, reason_phrase(response.status),
                  response.content_type, framing, headers_for(response.status, *match.route),
                  site_.guard.cors_headers(head_), head_.keeps_alive ? "" : "Connection: close\r\n");
}

void Connection::flush() {
  if (awaits_room_) return;
  ErrorCode error;
  while (!error && sent_ < output_.size()) sent_ += socket_.write_some(asio::buffer(output_) + sent_, error);
  if (error == asio::error::would_block) {
    awaits_room_ = true;
    keeps_up_ = false;
    unsent_ = unsent_bytes(socket_);
    expire_in(site_.options.idle_seconds);
    return socket_.async_wait(Socket::wait_write, [self = shared_from_this()](ErrorCode) {
      self->awaits_room_ = false;
      if (self->stage_ == Stage::closed) return;
      self->flush();
      self->pull();
    });
  }
  if (error) return close();
  std::string().swap(output_);
  output_hold_.resize(0);
  sent_ = 0;
  if (stage_ == Stage::finishing) end_response();
}

void Connection::end_response() {
  if (head_.keeps_alive && !site_.is_draining) return begin_request();
  if (input_has_ended_ || (reader_->is_done() && input_.empty())) return close();
  stage_ = Stage::lingering;
  input_.clear();
  ErrorCode ignored;
  socket_.shutdown(Socket::shutdown_send, ignored);
  expire_in(kLingerSeconds);
  await_input();
}

void Connection::expire_in(double seconds) {
  timer_.expires_after(std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds)));
  timer_.async_wait([self = shared_from_this()](ErrorCode) {
    if (self->timer_.expiry() <= std::chrono::steady_clock::now()) self->on_expiry();
  });
}

void Connection::on_expiry() {
  const bool is_reading = stage_ == Stage::head || stage_ == Stage::body;
  // The wait is the server's, not the client's.
  if (!is_reading && !awaits_room_ && stage_ != Stage::lingering) return;
  // A socket has room again only when much of its buffer is free, and a slow reader may need longer for that.
  if (const int before = std::exchange(unsent_, unsent_bytes(socket_)); awaits_room_ && unsent_ < before) {
    return expire_in(site_.options.idle_seconds);
  }
  if (!is_reading || awaits_room_ || (!reader_->has_begun() && input_.empty())) return close();
  refuse(std::make_exception_ptr(HttpError(
      408,
      fmt::format("the request took over {} s to arrive, the server's --idle-timeout", site_.options.idle_seconds))));
}

void Connection::close() {
  if (std::exchange(stage_, Stage::closed) == Stage::closed) return;
  response_ = {};
  std::string().swap(output_);
  output_hold_ = {};
  hold_body_bytes(0);
  ErrorCode ignored;
  socket_.close(ignored);
  timer_.cancel();
  site_.connections.erase(shared_from_this());
  if (site_.is_draining && site_.connections.empty()) site_.io.stop();
}

}  // namespace tilewright::server
