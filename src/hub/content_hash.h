#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace tilewright {

// The hash that the hub gives as a file's ETag: SHA-256 for a large file, and git's SHA-1 of a blob for any other.
class ContentHash {
 public:
  // Whether `etag` has the form of either.
  static bool is_hash(std::string_view etag);

  // Of the same kind as `etag`, for a file that will have this size.
  ContentHash(std::string_view etag, int64_t bytes);

  void add(std::string_view piece);
  // In hexadecimal. Nothing can be added afterwards.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace tilewright
