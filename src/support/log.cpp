#include "support/log.h"

#include <array>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <set>
#include <string_view>

#include "support/environment.h"
#include "support/strings.h"

namespace tilewright {
namespace {

constexpr std::array<std::string_view, 5> kLevelNames{"debug", "info", "warning", "error", "off"};

LogLevel initial_level() {
  const std::string wanted = to_lower(environment_variable("TILEWRIGHT_LOG").value_or("warning"));
  for (size_t i = 0; i < kLevelNames.size(); ++i) {
    if (wanted == kLevelNames[i]) return static_cast<LogLevel>(i);
  }
  write_to_stderr(LogLevel::warning,
                  fmt::format("TILEWRIGHT_LOG is {}; expected debug, info, warning, error or off", in_quotes(wanted)));
  return LogLevel::warning;
}

struct Logger {
  std::atomic<LogLevel> level = initial_level();
  std::mutex mutex;
  LogSink sink = write_to_stderr;
  std::set<std::string> topics_warned_about;
};

Logger& logger() {
  // Never destroyed, so that destructors which run at exit can still log.
  static auto* instance = new Logger;
  return *instance;
}

}  // namespace

void write_to_stderr(LogLevel level, const std::string& message) {
  const std::string line = fmt::format("tilewright: {}: {}\n", kLevelNames.at(static_cast<size_t>(level)), message);
  std::fputs(line.c_str(), stderr);
}

void set_log_sink(LogSink sink) {
  const std::lock_guard lock(logger().mutex);
  logger().sink = sink ? std::move(sink) : write_to_stderr;
}

void set_log_level(LogLevel level) { logger().level = level; }

bool log_enabled(LogLevel level) { return level >= logger().level; }

void write_log(LogLevel level, const std::string& message) {
  if (!log_enabled(level)) return;
  std::unique_lock lock(logger().mutex);
  const LogSink sink = logger().sink;
  // The sink may call back into the library.
  lock.unlock();
  sink(level, message);
}

void warn_once(const std::string& topic, const std::string& message) {
  {
    const std::lock_guard lock(logger().mutex);
    if (!logger().topics_warned_about.insert(topic).second) return;
  }
  write_log(LogLevel::warning, message);
}

}  // namespace tilewright
