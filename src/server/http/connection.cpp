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
  HttpRequest request{head_.method, head_.path, std::move(reader_->body()), make_wake()};
  if (route_->is_probe) return on_handled(handle(*route_, request));
  const bool is_bulk = request.body.size() >= kBulkBytes;
  // The connection goes back with the response, so that no worker is ever its last owner.
  asio::post(is_bulk ? site_.bulk_workers : site_.workers, [self = shared_from_this(), &io = site_.io, &route = *route_,
                                                            request = std::move(request), is_bulk]() mutable {
    if (is_bulk) lower_priority();
    asio::post(io, [self = std::move(self), response = handle(route, request)]() mutable {
      self->on_handled(std::move(response));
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

void Connection::on_handled(HttpResponse response) {
  hold_body_bytes(0);
  if (stage_ == Stage::closed) return;
  if (!response.source) return respond(response);
  stage_ = Stage::producing;
  response_ = std::move(response);
  is_woken_ = true;
  receive();
  pull();
}

void Connection::pull() {
  if (stage_ != Stage::producing || !response_.source || !output_.empty() || !std::exchange(is_woken_, false)) return;
  const auto pull_into = [](HttpResponse& response) -> Pulled {
    try {
      return {.is_complete = response.source->pull(response.body)};
    } catch (const std::exception&) {
      return {.error = std::current_exception()};
    }
  };
  HttpResponse response = std::exchange(response_, {});
  if (is_streaming_ && keeps_up_) {
    const Pulled pulled = pull_into(response);
    return on_pulled(std::move(response), pulled);
  }
  // An event is usually small, but a whole answer, an echoed prompt or a backlog can take long to write out.
  asio::post(
      site_.workers, [self = shared_from_this(), &io = site_.io, response = std::move(response), pull_into]() mutable {
        Pulled pulled = pull_into(response);
        asio::post(io, [self = std::move(self), response = std::move(response), pulled = std::move(pulled)]() mutable {
          self->on_pulled(std::move(response), pulled);
          self->pull();
        });
      });
}

void Connection::on_pulled(HttpResponse response, const Pulled& pulled) {
  if (stage_ == Stage::closed) return;
  if (pulled.is_complete || pulled.error) response.source.reset();
  if (pulled.error) {
    const HttpResponse refusal = error_response(*route_, pulled.error);
    return is_streaming_ ? stream(fmt::format("{}data: {}\n\n", response.body, refusal.body), true) : respond(refusal);
  }
  if (response.content_type != kEventStream && pulled.is_complete) return respond(response);
  response_ = std::move(response);
  if (response_.content_type == kEventStream) stream(std::exchange(response_.body, {}), pulled.is_complete);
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
    if (!piece.empty()) output_ += fmt::format("{:x}\r\n{}\r\n", piece.size(), piece);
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
  output_ += fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}{}{}\r\n", response.status,
                         reason_phrase(response.status), response.content_type, framing,
                         headers_for(response.status, *match.route), head_.keeps_alive ? "" : "Connection: close\r\n");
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
  hold_body_bytes(0);
  ErrorCode ignored;
  socket_.close(ignored);
  timer_.cancel();
  site_.connections.erase(shared_from_this());
  if (site_.is_draining && site_.connections.empty()) site_.io.stop();
}

}  // namespace tilewright::server
