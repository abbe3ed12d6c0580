#pragma once

#include <future>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/device_info.h"
#include "core/problem.h"
#include "plan/checking/test_case.h"

namespace tilewright::peers {

struct Entry {
  Problem problem;
  std::vector<std::string> lists;  // that name it
};

// Of the lists in problems/, in the order in which they run.
std::span<const std::string_view> list_names();

// Each problem once, in order. An argument is a list's name, a problem line or a file. Throws `invalid_input`.
std::vector<Entry> read_suite(std::vector<std::string> arguments, Platform platform);

// Draws the inputs of the coming problems on idle cores, since a gigabyte of them takes seconds.
class InputSupply {
 public:
  InputSupply(std::span<const Entry> suite, const DeviceInfo& device);

  TestCase take(size_t index);

 private:
  std::span<const Entry> suite_;
  Target target_;
  size_t ahead_;
  std::map<size_t, std::future<TestCase>> drawing_;
};

}  // namespace tilewright::peers
