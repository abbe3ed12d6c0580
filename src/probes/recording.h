#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "probes/probe.h"

namespace tilewright {

// What the probes did on one device. docs/reference/emulator.md gives the format of its file.
struct ProbeRecording {
  struct Run {
    ProbeWords inputs;
    ProbeWords outputs;
  };

  std::string arch;
  std::string device;               // its label, for people
  std::map<std::string, Run> runs;  // by the name of the probe

  // Throws `invalid_input`, naming the file and what is wrong, unless every run fits a probe of its architecture.
  static ProbeRecording read(const std::filesystem::path& path);
  void write(const std::filesystem::path& path) const;
};

}  // namespace tilewright
