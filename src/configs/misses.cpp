#include "configs/misses.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <set>
#include <system_error>
#include <utility>

#include "support/environment.h"
#include "support/error.h"
#include "support/files.h"
#include "support/log.h"
#include "support/strings.h"

namespace tilewright {
namespace {

bool is_first_mention(const std::string& path, const std::string& line) {
  static std::mutex mutex;
  static std::set<std::pair<std::string, std::string>> recorded;
  const std::lock_guard lock(mutex);
  return recorded.emplace(path, line).second;
}

// Open for appending, and locked, since appends from two machines to one NFS file can overwrite each other.
class MissFile {
 public:
  // Without O_NONBLOCK, a pipe that nobody reads would stop the engine.
  explicit MissFile(const std::string& path)
      : path_(path), descriptor_(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666)) {
    if (descriptor_ < 0) fail_with(errno);
    // Where there are no locks, one write still can't interleave with another from the same machine.
    while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  ~MissFile() {
    flock(descriptor_, LOCK_UN);
    close(descriptor_);
  }
  MissFile(const MissFile&) = delete;
  MissFile& operator=(const MissFile&) = delete;

  void add(const std::string& line) const {
    struct stat status{};
    const bool is_regular = fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode);
    const std::string earlier = is_regular ? read_file(path_) : "";
    if (earlier.find('\0') != std::string::npos) fail(ErrorKind::io, "it is not UTF-8 text");
    for (const std::string_view each : split(earlier, '\n')) {
      if (trim(each) == line) return;
    }
    // An editor may have left the last line open.
    const std::string text = (earlier.empty() || earlier.ends_with('\n') ? "" : "\n") + line + "\n";
    const ssize_t written = write(descriptor_, text.data(), text.size());
    if (written < 0) fail_with(errno);
    // Half of a line could read as another problem.
    if (written < std::ssize(text)) fail_with(ftruncate(descriptor_, status.st_size) == 0 ? ENOSPC : errno);
  }

 private:
  [[noreturn]] static void fail_with(int cause) { throw Error(ErrorKind::io, std::generic_category().message(cause)); }

  std::string path_;
  int descriptor_;
};

}  // namespace

void record_miss(const std::string& problem_line) {
  const std::optional<std::string> path = environment_variable("TILEWRIGHT_RECORD_MISSES");
  if (!path || !is_first_mention(*path, problem_line)) return;
  try {
    MissFile(*path).add(problem_line);
  } catch (const Error& error) {
    warn_once("misses " + *path,
              fmt::format("cannot write {}, which TILEWRIGHT_RECORD_MISSES names: {}", printable(*path), error.what()));
  }
}

}  // namespace tilewright
