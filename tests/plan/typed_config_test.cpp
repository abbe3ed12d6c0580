#include "plan/typed_config.h"

#include <gmock/gmock.h>

namespace tilewright {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

struct Tiles {
  TW_PARAMETER(tile_m, 16, 32);
  // A gap, and an order that is not the alphabet's.
  TW_PARAMETER(stages, 2, 3, 4);
};

TEST(TypedConfig, ListsItsParametersInOrder) {
  EXPECT_THAT(parameters_of<Tiles>(),
              ElementsAre(FieldsAre("tile_m", ElementsAre(16, 32)), FieldsAre("stages", ElementsAre(2, 3, 4))));
}

TEST(TypedConfig, ConvertsToAndFromNamedValues) {
  EXPECT_EQ(params_of(Tiles{.tile_m = 32, .stages = 3}), (Params{{"stages", 3}, {"tile_m", 32}}));
  EXPECT_THAT(config_from<Tiles>({{"other", 7}, {"stages", 4}, {"tile_m", 16}}), FieldsAre(16, 4));
}

}  // namespace
}  // namespace tilewright
