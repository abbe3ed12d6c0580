#pragma once

#include <string>

#include "engine/config/deployment.h"

namespace tilewright::cli {

// `serve --dry-run`: each rank's memory plan, from config.json alone.
struct DryRun {
  // Throws `out_of_memory`, after printing, if the model doesn't fit.
  void print(const std::string& model, const std::string& device, const Deployment& deployment) const;

  bool wanted = false, json = false;
  double gigabytes = 0;  // of each rank's device; 0 takes those of the device that is present
};

}  // namespace tilewright::cli
