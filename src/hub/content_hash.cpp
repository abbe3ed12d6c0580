#include "hub/content_hash.h"

#include <array>

#include "hub/system_libraries.h"
#include "support/error.h"

namespace tilewright {
namespace {

constexpr size_t kSha1Digits = 40, kSha256Digits = 64;

void check(bool succeeded) {
  if (!succeeded) fail(ErrorKind::unsupported, "OpenSSL cannot compute the hash of a download");
}

}  // namespace

bool ContentHash::is_hash(std::string_view etag) {
  return (etag.size() == kSha1Digits || etag.size() == kSha256Digits) &&
         etag.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

ContentHash::ContentHash(std::string_view etag, int64_t bytes)
    : context_(libcrypto().MD_CTX_new(), libcrypto().MD_CTX_free) {
  const bool is_git_blob = etag.size() == kSha1Digits;
  const EVP_MD* algorithm = is_git_blob ? libcrypto().sha1() : libcrypto().sha256();
  check(context_ && libcrypto().DigestInit_ex(context_.get(), algorithm, nullptr) == 1);
  if (is_git_blob) add(fmt::format("blob {}{}", bytes, '\0'));
}

void ContentHash::add(std::string_view piece) {
  check(libcrypto().DigestUpdate(context_.get(), piece.data(), piece.size()) == 1);
}

std::string ContentHash::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned int size = 0;
  check(libcrypto().DigestFinal_ex(context_.get(), digest.data(), &size) == 1);
  std::string digits;
  for (unsigned int i = 0; i < size; ++i) digits += fmt::format("{:02x}", digest[i]);
  return digits;
}

}  // namespace tilewright
