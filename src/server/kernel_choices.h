#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/config.h"

namespace tilewright {
class Engine;
}

namespace tilewright::server {

// What the ladder chose for one size bucket of one problem.
struct KernelChoice {
  std::string problem, config;
  Rung rung;
};

// Each bucket once, though several operations may share it.
std::vector<KernelChoice> list_kernels(const Engine& engine);

// Like "12 exact, 30 default", the best rung first.
std::string count_by_rung(std::span<const KernelChoice> kernels);

}  // namespace tilewright::server
