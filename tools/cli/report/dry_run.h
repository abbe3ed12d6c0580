#pragma once

#include <string>

#include "engine/config/deployment.h"
#include "tools/cli/options/options.h"

namespace tilewright::cli {

// `serve --dry-run`: each rank's memory plan, from config.json alone.
class DryRun {
 public:
  void declare(Options& options);
  // Throws if a flag is given that only a dry run takes.
  bool is_wanted() const;
  // Throws `out_of_memory`, after printing, if the model doesn't fit.
  void print(const std::string& model, const std::string& device, const Deployment& deployment) const;

 private:
  DeviceInfo describe(const std::string& device) const;

  bool is_wanted_ = false, json_ = false;
  double gigabytes_ = 0;
};

}  // namespace tilewright::cli
