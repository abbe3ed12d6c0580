#pragma once

#include <string>

namespace tilewright::peers {

// Answers the driver for one contender, until it hangs up. See protocol.h.
int serve(const std::string& contender, const std::string& device);

}  // namespace tilewright::peers
