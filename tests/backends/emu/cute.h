#pragma once

#include <filesystem>
#include <map>
#include <stdexcept>

#include "support/environment.h"
#include "support/strings.h"
#include "tests/backends/emu/test_kernel.h"

// NVIDIA's own account of its layouts, from CuTe's headers on the host.
namespace tilewright::test {

using Offsets = std::vector<int>;

inline std::filesystem::path cute_headers() { return dev_folder() / "cuda-tools/include"; }
inline std::filesystem::path cuda_headers() {
  return std::filesystem::path(environment_variable("CUDA_HOME").value_or("/usr/local/cuda")) / "include";
}

inline bool has_cute() { return exists(cute_headers() / "cute/layout.hpp") && exists(cuda_headers() / "cuda.h"); }

// Runs a program that prints lines of a name and then integers.
inline std::map<std::string, Offsets> ask_cute(std::string_view program) {
  const ScratchFolder folder;
  const auto output_of = [&](const std::filesystem::path& path, const std::vector<std::string>& arguments) {
    const ProgramResult result = run_program(path, arguments, folder.path());
    if (!result.failure.empty()) throw std::runtime_error(result.failure + "\n" + result.output);
    return result.output;
  };
  output_of(TestKernel::host_compiler().location(),
            {"-std=c++17", "-w", "-I", cute_headers(), "-I", cuda_headers(), "-I", cuda_headers() / "cccl",
             folder.write("layouts.cpp", program)});
  const std::string output = output_of(folder.path() / "a.out", {});
  std::map<std::string, Offsets> layouts;
  for (const std::string_view line : split(trim(output), '\n')) {
    const auto words = split(line, ' ');
    Offsets& offsets = layouts[std::string(words[0])];
    for (size_t i = 1; i < words.size(); ++i) offsets.push_back(static_cast<int>(parse_integer(words[i]).value()));
  }
  return layouts;
}

}  // namespace tilewright::test
