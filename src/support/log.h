#pragma once

#include <fmt/core.h>

#include <functional>
#include <string>
#include <utility>

namespace tilewright {

enum class LogLevel { debug, info, warning, error, off };

using LogSink = std::function<void(LogLevel, const std::string&)>;

void write_to_stderr(LogLevel level, const std::string& message);
// An empty sink restores the default, standard error.
void set_log_sink(LogSink sink);
// The threshold starts as TILEWRIGHT_LOG says, or at `warning`.
void set_log_level(LogLevel level);
bool log_enabled(LogLevel level);
void write_log(LogLevel level, const std::string& message);
// Warns, unless this process has already warned about `topic`.
void warn_once(const std::string& topic, const std::string& message);

template <class... Args>
void log_at(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  if (log_enabled(level)) write_log(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tilewright
