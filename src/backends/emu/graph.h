#pragma once

#include <functional>
#include <memory>

#include "backends/device.h"

// The emulator's streams are all one, so a capture takes the work of the thread that began it.
namespace tilewright::emu {

std::unique_ptr<Graph> capture(const std::function<void()>& enqueue);
bool is_capturing();
// `work` holds copies of its arguments, as a GPU's graph does.
void run_or_capture(std::function<void()> work);

}  // namespace tilewright::emu
