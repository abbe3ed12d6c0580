#pragma once

// What the cost models assume of one compute unit: round figures from the vendors' peak rates, which only rank configs.
namespace tilewright {

constexpr double kMultipliesPerCycle = 1024;  // of 16 bits, on the matrix tier; twice as many of FP8
constexpr double kSharedBytesPerCycle = 128;
constexpr double kCacheBytesPerCycle = 32;

}  // namespace tilewright
