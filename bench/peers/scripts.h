#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "support/subprocess.h"

namespace tilewright::peers {

// The Python files that are built into this program, unpacked for as long as the object lives.
class Scripts {
 public:
  Scripts();

  // Why they can't run on this machine, or empty.
  const std::string& why_unusable() const { return why_unusable_; }
  // The words that run a module below bench.peers.
  std::vector<std::string> command(const std::string& module, const std::vector<std::string>& arguments) const;

 private:
  ScratchFolder folder_;
  std::filesystem::path python_;
  std::string why_unusable_;
};

}  // namespace tilewright::peers
