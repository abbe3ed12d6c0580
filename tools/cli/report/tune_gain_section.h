#pragma once

#include <string>

#include "tools/cli/report/model_gain.h"

namespace tilewright::cli {

// The part of the tuning report that says what the whole model gains, and what that figure leaves out.
std::string gain_section(const ModelGain& gain, bool names_device);

}  // namespace tilewright::cli
