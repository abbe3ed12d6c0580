#include "support/file_lock.h"

#include <gmock/gmock.h>
#include <sys/file.h>
#include <unistd.h>

#include <optional>

#include "support/subprocess.h"
#include "tests/support/environment.h"

namespace tilewright {
namespace {

TEST(FileLock, ExcludesOtherUsersOfFlockAndIsNotKeptByAForkedChild) {
  const test::TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "new/folder/.lock";
  const auto is_free = [&] { return flock(FileDescriptor::append_to(path).get(), LOCK_EX | LOCK_NB) == 0; };
  std::optional<FileLock> lock(std::in_place, FileDescriptor::append_to(path), FileLock::Mode::required);
  const Subprocess child([] { return pause(); });
  EXPECT_FALSE(is_free());
  lock.reset();
  EXPECT_TRUE(is_free());
}

TEST(FileLock, OnlyARequiredLockThrows) {
  const auto lock = [](FileLock::Mode mode) { const FileLock held(FileDescriptor(-1, "nothing"), mode); };
  EXPECT_NO_THROW(lock(FileLock::Mode::best_effort));
  EXPECT_EQ(test::error_of([&] { lock(FileLock::Mode::required); }), "cannot lock nothing: Bad file descriptor");
}

}  // namespace
}  // namespace tilewright
