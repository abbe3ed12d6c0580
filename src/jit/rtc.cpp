#include "jit/rtc.h"

#include <algorithm>

#include "support/environment.h"
#include "support/log.h"
#include "support/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

// A missing instruction is reported once for each use, which unrolling makes hundreds.
std::string shortened(const std::string& log) {
  constexpr size_t kMaxLines = 20;
  log_at(LogLevel::debug, "{}", log);
  auto lines = split(trim(log), '\n');
  if (lines.size() > kMaxLines) {
    lines.resize(kMaxLines);
    lines.emplace_back("(TILEWRIGHT_LOG=debug shows the rest)");
  }
  return join(lines, "\n");
}

class Program {
 public:
  Program(const RtcCalls& calls, std::string_view label, const std::string& source) : calls_(calls), label_(label) {
    check(calls_.create, &handle_, source.c_str(), "kernel", 0, nullptr, nullptr);
  }
  ~Program() { calls_.destroy.call(&handle_); }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  void compile(const std::vector<std::string>& options) const {
    std::vector<const char*> pointers(options.size());
    std::ranges::transform(options, pointers.begin(), [](const std::string& option) { return option.c_str(); });
    const int status = calls_.compile.call(handle_, static_cast<int>(pointers.size()), pointers.data());
    if (status != 0) fail(ErrorKind::compile, "{}: {}\n{}", label_, calls_.error_text.call(status), shortened(log()));
  }

  std::string code() const { return fetch(calls_.code_size, calls_.code); }

  std::string log() const {
    // NVRTC counts the terminator, and hipRTC doesn't.
    const std::string text = fetch(calls_.log_size, calls_.log);
    return text.substr(0, text.find('\0'));
  }

 private:
  template <class Signature, class... Args>
  void check(const EntryPoint<Signature>& entry, Args... args) const {
    const int status = entry.call(args...);
    if (status != 0) fail(ErrorKind::compile, "{}: {} failed: {}", label_, entry.name, calls_.error_text.call(status));
  }

  std::string fetch(const EntryPoint<int(void*, size_t*)>& get_size, const EntryPoint<int(void*, char*)>& get) const {
    size_t size = 0;
    check(get_size, handle_, &size);
    std::string bytes(size, '\0');
    if (size != 0) check(get, handle_, bytes.data());
    return bytes;
  }

  const RtcCalls& calls_;
  std::string_view label_;
  RtcCalls::Program handle_ = nullptr;
};

}  // namespace

RtcOutput run_rtc(const RtcCalls& calls, std::string_view label, const std::string& translation_unit,
                  const std::vector<std::string>& options) {
  const Program program(calls, label, translation_unit);
  program.compile(options);
  return {.code = program.code(), .log = program.log()};
}

std::vector<fs::path> find_rtc_libraries(const char* variable, const LibrarySearch& search) {
  const auto named = environment_variable(variable);
  if (!named) return find_libraries(search);
  std::error_code error;
  if (!fs::is_regular_file(*named, error)) {
    fail(ErrorKind::unsupported, "{} is {}, which is not a file", variable, in_quotes(*named));
  }
  return {fs::absolute(*named, error)};
}

}  // namespace tilewright
