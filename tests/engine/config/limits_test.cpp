#include "engine/config/limits.h"

#include <gmock/gmock.h>

#include "tests/support/environment.h"

namespace tilewright {
namespace {

using test::error_of;
using testing::HasSubstr;

TEST(EngineLimits, ShrinkToWhatCanBeReached) {
  const EngineLimits by_model = EngineLimits{.sequences = 2}.resolved(100);
  EXPECT_EQ(by_model.context, 100);
  EXPECT_EQ(by_model.step_tokens, 200);
  EXPECT_EQ(by_model.cache_pages, 14);
  EXPECT_EQ(EngineLimits{.cache_pages = 3}.resolved(100).context, 48);
  EXPECT_EQ(EngineLimits{.step_tokens = 4}.resolved(100).sequences, 4);
  EXPECT_THAT(error_of([] { EngineLimits{.sequences = 0}.resolved(100); }), HasSubstr("limit on sequences is 0"));
}

}  // namespace
}  // namespace tilewright
