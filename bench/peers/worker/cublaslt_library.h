#pragma once

#include <memory>
#include <string>

#include "bench/peers/worker/cublaslt_api.h"
#include "core/device_info.h"
#include "support/error.h"

namespace tilewright::peers {

// cuBLASLt, started on one device. It stays for the life of the process.
class CublasLt : public CublasLtApi {
 public:
  using Owned = std::unique_ptr<void, int (*)(Handle)>;

  // Takes the first copy that starts, or the one that TILEWRIGHT_CUBLASLT names. Throws Dropped if there is none.
  static const CublasLt& on(const DeviceInfo& device);

  Handle handle() const { return handle_; }
  // Like "13.1.0".
  std::string version_text() const;

  template <class Signature, class... Args>
  void check(const EntryPoint<Signature>& entry, Args... args) const {
    if (const int status = entry.call(args...); status != 0) {
      fail(ErrorKind::unsupported, "{} failed with {}", entry.name, status_name.call(status));
    }
  }

  template <class Signature, class... Args>
  Owned make(const EntryPoint<Signature>& creator, const EntryPoint<int(Handle)>& destroyer, Args... args) const {
    Handle made = nullptr;
    check(creator, &made, args...);
    return {made, destroyer.call};
  }

 private:
  explicit CublasLt(const std::filesystem::path& path);
  static CublasLt start(const DeviceInfo& device);

  Handle handle_ = nullptr;
};

}  // namespace tilewright::peers
