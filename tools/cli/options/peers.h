#pragma once

#include <string>
#include <vector>

#include "configs/peer_files.h"
#include "core/problem.h"

namespace tilewright::cli {

// --from, which takes problems from SGLang's and vLLM's config files.
struct PeerOptions {
  // Each problem once. A file that can't be used is named on standard error, with the cause. Throws `invalid_input` for
  // a folder with no file that can.
  std::vector<Problem> read() const;

  std::vector<std::string> folders;
  PeerMoeSizes moe;
};

}  // namespace tilewright::cli
