#pragma once

#include <string>

namespace tilewright::peers {

// Answers the driver for one implementation, until it hangs up. See protocol.h.
int serve(const std::string& implementation, const std::string& device);

}  // namespace tilewright::peers
