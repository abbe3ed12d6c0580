#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tilewright::peers {

struct Options {
  std::string device;
  std::filesystem::path out = "peer-results";
  std::vector<std::string> contenders;  // all, if empty
  std::vector<std::string> without;
  std::optional<std::chrono::seconds> seconds;
  std::chrono::seconds patience{60};
  std::vector<std::string> problems;  // lists, files and lines
  std::string serve;                  // in a worker, its implementation
};

// Throws `invalid_input`, naming the argument at fault.
Options parse_options(int count, char** arguments);
void print_usage();

}  // namespace tilewright::peers
