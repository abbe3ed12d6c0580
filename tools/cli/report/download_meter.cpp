#include "tools/cli/report/download_meter.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>

#include "hub/hub_settings.h"

namespace tilewright::cli {

DownloadProgress download_meter() {
  if (is_switched_on("HF_HUB_DISABLE_PROGRESS_BARS")) return {};
  return [terminal = isatty(STDERR_FILENO) != 0, shown = std::string()](std::string_view file, int64_t bytes,
                                                                        int64_t total) mutable {
    constexpr double kMegabyte = 1e6;
    const bool small = static_cast<double>(total) < 10 * kMegabyte;
    const int64_t stride = small ? 100 : terminal ? 1 : 10;
    const int64_t percent = 100 * bytes / total / stride * stride;
    const std::string size = small ? fmt::format("{} bytes", total) : fmt::format("{:.0f} MB", total / kMegabyte);
    const std::string line = fmt::format("downloading {}: {}% of {}", file, percent, size);
    if (line == shown || (small && percent == 0)) return;
    shown = line;
    std::fputs((line + (terminal && percent < 100 ? "\r" : "\n")).c_str(), stderr);
  };
}

StartupProgress startup_meter() {
  using Clock = std::chrono::steady_clock;
  const bool terminal = isatty(STDERR_FILENO) != 0;
  return [terminal, next = Clock::time_point()](std::string_view stage, int64_t done, int64_t total) mutable {
    if (done < total && Clock::now() < next) return;
    next = done < total ? Clock::now() + std::chrono::milliseconds(terminal ? 100 : 2000) : Clock::time_point();
    std::fputs(fmt::format("{}: {} of {}{}", stage, done, total, terminal && done < total ? "\r" : "\n").c_str(),
               stderr);
  };
}

}  // namespace tilewright::cli
