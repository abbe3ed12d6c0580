#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "engine/engine_status.h"
#include "server/kernel_choices.h"

namespace tilewright::server {

// What /metrics shows. Safe across threads.
class Metrics {
 public:
  using Seconds = std::chrono::duration<double>;

  Metrics();
  ~Metrics();

  void set_kernels(std::span<const KernelChoice> kernels);
  // From one thread at a time.
  void set_load(const EngineStatus& status, int64_t waiting);
  void count_response(std::string_view route, int status);
  void count_prompt(int64_t tokens, int64_t cached_tokens);
  // `wait` is since the request's last token, or for its first, since it was admitted.
  void count_token(bool is_first, Seconds wait);
  void count_ending(std::string_view reason);

  // In Prometheus's text format.
  std::string text() const;

 private:
  struct Series;

  std::unique_ptr<Series> series_;
};

}  // namespace tilewright::server
