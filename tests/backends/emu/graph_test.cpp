#include <gmock/gmock.h>

#include "backends/open_device.h"
#include "tests/support/environment.h"

namespace tilewright {
namespace {

TEST(EmuGraph, RunsNothingUntilItIsReplayedAndThenReadsMemoryAsItIs) {
  const auto device = open_device("emu:sm_80");
  std::string text = "abc";
  const auto graph = device->capture(nullptr, [&] {
    device->copy_within_device(&text[1], text.data(), 1, nullptr);
    device->fill(&text[2], '!', 1, nullptr);
  });
  EXPECT_EQ(text, "abc");
  text[0] = 'x';
  graph->replay(nullptr);
  EXPECT_EQ(text, "xx!");
}

TEST(EmuGraph, RefusesWhatAGpuCannotCaptureAndRecovers) {
  const auto device = open_device("emu:sm_80");
  char from = 'a', to = 'b';
  const auto copy = [&] { device->copy_to_host(&to, &from, 1, nullptr); };
  EXPECT_THAT(test::error_of([&] { device->capture(nullptr, copy); }), testing::HasSubstr("cannot copy to the host"));
  copy();
  EXPECT_EQ(to, 'a');
}

}  // namespace
}  // namespace tilewright
