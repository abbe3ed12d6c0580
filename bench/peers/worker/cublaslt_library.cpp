#include "bench/peers/worker/cublaslt_library.h"

#include "backends/cuda/cuda_api.h"
#include "bench/peers/protocol.h"
#include "support/environment.h"
#include "support/strings.h"

namespace tilewright::peers {
namespace {

// cuBLASLt works in the thread's current context, and a Device leaves none current.
void make_current(const DeviceInfo& device) {
  const SharedLibrary driver("libcuda.so.1");
  CudaApi api;
#define TW_BIND(member, symbol) driver.bind(api.member, #symbol);
  TW_CUDA_ENTRY_POINTS(TW_BIND)
#undef TW_BIND
  int card = 0;
  void* context = nullptr;
  api.check(device.name, api.get_device, &card, static_cast<int>(*parse_integer(split(device.name, ':').back())));
  api.check(device.name, api.retain_primary_context, &context, card);
  api.check(device.name, api.push_context, context);
}

std::vector<std::filesystem::path> copies_for(const DeviceInfo& device) {
  if (const auto named = environment_variable("TILEWRIGHT_CUBLASLT")) return {std::filesystem::absolute(*named)};
  if (device.platform != Platform::cuda) throw Dropped{status::kAbsent, "it needs an NVIDIA GPU"};
  return find_libraries({.names = {"libcublasLt.so.13", "libcublasLt.so.12"},
                         .sdk_variables = {"CUDA_HOME", "CUDA_PATH"},
                         .sdk_roots = {"usr/local/cuda", "usr/local/cuda-*", "opt/cuda"},
                         .python_packages = {"nvidia/cu[0-9]*/lib", "nvidia/cublas/lib"}});
}

}  // namespace

CublasLt::CublasLt(const std::filesystem::path& path) {
  const SharedLibrary library(path);
#define TW_BIND(member, symbol) library.bind(member, #symbol);
  TW_CUBLASLT_ENTRY_POINTS(TW_BIND)
#undef TW_BIND
  check(create, &handle_);
}

CublasLt CublasLt::start(const DeviceInfo& device) {
  if (device.platform == Platform::cuda) make_current(device);
  std::string reason = "libcublasLt.so was not found; set TILEWRIGHT_CUBLASLT to its path";
  for (const std::filesystem::path& path : copies_for(device)) {
    try {
      return CublasLt(path);
    } catch (const Error& error) {
      reason = error.what();
    }
  }
  throw Dropped{status::kAbsent, reason};
}

const CublasLt& CublasLt::on(const DeviceInfo& device) {
  static const CublasLt kLibrary = start(device);
  return kLibrary;
}

std::string CublasLt::version_text() const {
  const size_t number = version.call();
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

}  // namespace tilewright::peers
