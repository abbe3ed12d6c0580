#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tuner/bucket_tuner.h"

namespace tilewright::cli {

struct TuneReport {
  const std::vector<tuner::Outcome>& results;
  std::vector<std::string> summary;  // sentences
  double seconds;

  // One page that needs no other file, no network and no script.
  std::string html() const;
};

// So that a bad path costs no run. It leaves no file.
void require_report_can_be_written(const std::filesystem::path& file);

}  // namespace tilewright::cli
