#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright {

// The absolute path of an executable, given a path or a name to look for on PATH.
std::optional<std::filesystem::path> find_program(std::string_view name);

struct ProgramResult {
  std::string failure;  // like "exit status 1"; empty after a success
  std::string output;   // standard output and standard error together
};

// Runs `program` in `folder` and waits for it. No shell is involved, so the arguments arrive as they are.
ProgramResult run_program(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                          const std::filesystem::path& folder);

// A new private folder under TMPDIR, removed with its contents at the end of the scope.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  // Returns the file's path.
  std::filesystem::path write(std::string_view name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

}  // namespace tilewright
