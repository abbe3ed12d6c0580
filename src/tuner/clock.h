#pragma once

#include <functional>

#include "support/clock.h"

namespace tilewright::tuner {

// Seconds since any fixed moment.
using Clock = std::function<double()>;

}  // namespace tilewright::tuner
