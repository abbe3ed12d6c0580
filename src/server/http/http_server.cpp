#include "server/http/http_server.h"

#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <tuple>

#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include "server/http/connection.h"
#include "support/error.h"
#include "support/log.h"
#include "support/strings.h"

namespace tilewright::server {
namespace {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr std::chrono::milliseconds kPauseAfterFailedAccept{100};

// The usual soft limit, 1,024 files, is less than the queue holds.
void allow_many_connections() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// glibc would soon keep blocks of up to 32 MiB in each thread's own arena once they are freed. What answers had held
// would then add up over the workers, far beyond their budget.
void return_large_blocks_to_the_system() {
  constexpr int kMaxIdleBytesOfArena = 2 << 20;
  mallopt(M_MMAP_THRESHOLD, kPieceBytes);
  mallopt(M_TRIM_THRESHOLD, kMaxIdleBytesOfArena);
}

// IPv4 if the name has both kinds of address, since every client tries that.
Tcp::endpoint resolve(asio::io_context& io, const HttpOptions& options) {
  ErrorCode error;
  const auto found =
      Tcp::resolver(io).resolve(options.host, std::to_string(options.port), Tcp::resolver::numeric_service, error);
  if (error)
    fail(ErrorKind::invalid_input, "--host {} is not an address: {}", in_quotes(options.host), error.message());
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry.endpoint();
  }
  return found.begin()->endpoint();
}

std::string url_of(const Tcp::endpoint& endpoint) {
  const std::string address = endpoint.address().to_string();
  return fmt::format("http://{}:{}", endpoint.address().is_v6() ? "[" + address + "]" : address, endpoint.port());
}

}  // namespace

class HttpServer::Listener {
 public:
  Listener(const HttpOptions& options, Routes routes, HttpEvents events)
      : site{options, std::move(routes), std::move(events)} {
    allow_many_connections();
    return_large_blocks_to_the_system();
    endpoint = resolve(site.io, options);
    if (endpoint.address().is_loopback()) site.guard.check_hosts(options.host);
    try {
      acceptor_ = Tcp::acceptor(site.io, endpoint);
      acceptor_.non_blocking(true);
    } catch (const boost::system::system_error& error) {
      fail(ErrorKind::io, "cannot listen on {}: {}; choose another --host or --port", url_of(endpoint),
           error.code().message());
    }
    endpoint = acceptor_.local_endpoint();
    await_connections();
    await_signal();
  }

  void drain() {
    if (site.is_draining) return;
    // Whoever has connected may have sent a request already.
    std::ignore = accept_all();
    acceptor_.close();
    site.is_draining = true;
    for (const auto& connection : std::set(site.connections)) connection->close_if_idle();
    if (site.connections.empty()) site.io.stop();
  }

  void run() {
    site.io.run();
    // Nobody would hear of a signal any more, and the engine may take long to stop.
    signals_.clear();
  }

  Site site;
  Tcp::endpoint endpoint;

 private:
  // Returns what ended it.
  ErrorCode accept_all() {
    ErrorCode error;
    for (Tcp::socket socket = acceptor_.accept(error); !error; socket = acceptor_.accept(error)) {
      const auto connection = std::make_shared<Connection>(site, std::move(socket));
      site.connections.insert(connection);
      connection->start();
    }
    return error;
  }

  void await_connections() {
    if (site.is_draining) return;
    acceptor_.async_wait(Tcp::acceptor::wait_read, [this](ErrorCode) {
      if (site.is_draining) return;
      const ErrorCode error = accept_all();
      if (error == asio::error::would_block) return await_connections();
      warn_once("accept", fmt::format("new connections must wait: {}", error.message()));
      pause_.expires_after(kPauseAfterFailedAccept);
      pause_.async_wait([this](ErrorCode) { await_connections(); });
    });
  }

  void await_signal() {
    signals_.async_wait([this](ErrorCode error, int number) {
      if (error) return;
      site.events.on_signal(number);
      await_signal();
    });
  }

  Tcp::acceptor acceptor_{site.io};
  asio::steady_timer pause_{site.io};
  asio::signal_set signals_{site.io, SIGINT, SIGTERM};
};

HttpServer::HttpServer(const HttpOptions& options, Routes routes, HttpEvents events)
    : listener_(std::make_unique<Listener>(options, std::move(routes), std::move(events))) {}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const { return url_of(listener_->endpoint); }

bool HttpServer::is_on_loopback() const { return listener_->endpoint.address().is_loopback(); }

void HttpServer::run() { listener_->run(); }

void HttpServer::open() { listener_->site.is_open = true; }

void HttpServer::drain() {
  asio::post(listener_->site.io, [this] { listener_->drain(); });
}

}  // namespace tilewright::server
