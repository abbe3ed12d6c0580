#pragma once

#include <optional>
#include <string>

#include "engine/config/deployment.h"

namespace tilewright::cli {

// `serve --dry-run`: each rank's memory plan, from config.json alone.
struct DryRun {
  // A product's name, an architecture or a device key. Throws `invalid_input`, listing the names.
  void set_card(const std::string& name);
  // Throws `out_of_memory`, after printing, if the model doesn't fit.
  void print(const std::string& model, const std::string& device, const Deployment& deployment) const;

  bool wanted = false, json = false;
  std::optional<DeviceInfo> card;
  double gigabytes = 0;  // of each rank's device; 0 takes those of the card, or else of the device that is present
};

}  // namespace tilewright::cli
