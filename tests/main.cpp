#include <gmock/gmock.h>

#include "tests/support/environment.h"

int main(int argc, char** argv) {
  ::testing::InitGoogleMock(&argc, argv);
  tilewright::test::isolate_from_user_folders();
  return RUN_ALL_TESTS();
}
