#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tools/cli/report/model_gain.h"
#include "tuner/bucket_tuner.h"

namespace tilewright::cli {

struct TuneReport {
  const std::vector<tuner::Outcome>& results;
  std::vector<std::string> summary;  // sentences
  double seconds;
  std::optional<std::string> model;  // as the user named it
  std::string parallel_flags;        // empty for one device
  std::vector<ModelGain> gains;      // for each kind of device, if there is a model

  // One page that needs no other file, no network and no script.
  std::string html() const;
};

// So that a bad path costs no run. It leaves no file.
void require_report_can_be_written(const std::filesystem::path& file);

}  // namespace tilewright::cli
