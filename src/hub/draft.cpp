#include "hub/draft.h"

#include <fmt/core.h>

#include <fstream>
#include <functional>
#include <map>
#include <random>

namespace tilewright {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kDraftSuffix = ".tilewright.incomplete";

}  // namespace

fs::path with_unique_suffix(const fs::path& path) {
  std::random_device random;
  return fmt::format("{}.{:08x}{:08x}", path.string(), random(), random());
}

std::vector<fs::path> Draft::all_of(const fs::path& blob) {
  std::multimap<uintmax_t, fs::path, std::greater<>> by_size;
  std::error_code is_gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(blob.parent_path(), is_gone)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(blob.filename().string()) || !name.ends_with(kDraftSuffix)) continue;
    if (const uintmax_t size = entry.file_size(is_gone); !is_gone) by_size.emplace(size, entry.path());
  }
  std::vector<fs::path> drafts;
  drafts.reserve(by_size.size());
  for (const auto& [size, path] : by_size) drafts.push_back(path);
  return drafts;
}

Draft::Draft(const fs::path& blob, int64_t bytes)
    : etag_(blob.filename()),
      bytes_(bytes),
      hash_(etag_, bytes),
      path_(with_unique_suffix(blob) += kDraftSuffix),
      file_(FileDescriptor::append_to(path_)) {}

Draft::~Draft() {
  std::error_code ignored;
  if (size_ == 0) fs::remove(path_, ignored);
}

// Whatever can't be read is downloaded, and the hash verifies the rest.
void Draft::resume_from(const fs::path& other) {
  constexpr size_t kChunkBytes = size_t{1} << 20;
  std::ifstream stream(other, std::ios::binary);
  std::string chunk(kChunkBytes, '\0');
  try {
    while (stream.read(chunk.data(), std::ssize(chunk)).gcount() > 0) {
      append(std::string_view(chunk).substr(0, stream.gcount()));
    }
  } catch (...) {
    clear();  // as on a full disk, which half a copy would only keep full
    throw;
  }
  if (size_ > bytes_) clear();
}

void Draft::append(std::string_view chunk) {
  file_.write(chunk);
  hash_.add(chunk);
  size_ += std::ssize(chunk);
}

void Draft::clear() {
  file_.truncate(0);
  hash_ = ContentHash(etag_, bytes_);
  size_ = 0;
}

bool Draft::commit(const fs::path& destination) {
  if (hash_.finish() != etag_) {
    clear();
    return false;
  }
  file_.sync();
  fs::create_directories(destination.parent_path());
  fs::rename(path_, destination);
  return true;
}

}  // namespace tilewright
