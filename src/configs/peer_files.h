#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

// The files in which SGLang and vLLM keep their tuned Triton configs. Only the shapes carry over: the name has the
// static sizes and the type, and the keys are counts of tokens.
namespace tilewright {

// What a MoE file leaves out. Zero means unknown.
struct PeerMoeSizes {
  int64_t hidden = 0;
  int64_t top_k = 0;
};

// Every file at or below `path` that isn't hidden, sorted. Throws `invalid_input` if that can't be read.
std::vector<std::filesystem::path> peer_files_in(const std::filesystem::path& path);

// A problem line for each count of tokens, largest first. Throws, naming the file and why it can't be used.
std::vector<std::string> peer_problem_lines(const std::filesystem::path& file, const PeerMoeSizes& moe);

}  // namespace tilewright
