#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backends/emu/emu_device.h"
#include "jit/host_compiler.h"
#include "jit/kernel_source.h"
#include "tests/support/environment.h"

namespace tilewright::test {

struct KernelShape {
  std::string arch = "sm_80";
  int threads = 64;
  int shared_bytes = 1024;
};

// A kernel from the text of its body, loaded on an emulator of its own. Reports call the body's lines "planted:N".
// The body sees `in`, `out` and `shared` (pointers to int), `n`, and its indices `thread` and `block`.
class TestKernel {
 public:
  struct Args {
    const void* in;
    void* out;
    int64_t n;
  };

  explicit TestKernel(std::string_view body, const KernelShape& shape = {}, const Compiler& compiler = host_compiler())
      : device_(open_emu_device(target_named(shape.arch))) {
    code = compiler.compile(source_of(body, shape), device_->info().target, host_compiler_options()).code;
    function = device_->load(code, "planted", shape.threads, shape.shared_bytes);
  }

  static const Compiler& host_compiler() {
    static const auto kCompiler = find_host_compiler();
    return *kCompiler;
  }

  Device& device() { return *device_; }

  // On `in` and `out`, which are all that it may touch.
  void run(int64_t n = 0, int64_t blocks = 1) {
    run_within({{"in", tensor_of(in)}, {"out", tensor_of(out), true}}, {in.data(), out.data(), n}, blocks);
  }

  void run_within(const std::vector<Region>& regions, const Args& args, int64_t blocks = 1) {
    device_->limit_accesses(regions);
    device_->launch(function, blocks, &args, sizeof args, nullptr);
  }

  std::string report(int64_t n = 0, int64_t blocks = 1) {
    return error_of([&] { run(n, blocks); });
  }

  std::vector<int32_t> in = std::vector<int32_t>(1024);
  std::vector<int32_t> out = std::vector<int32_t>(1024);
  std::string code;
  Function function;

 private:
  static Tensor tensor_of(std::vector<int32_t>& values) {
    return Tensor::dense(values.data(), DType::int32, {static_cast<int64_t>(values.size())});
  }

  std::string source_of(std::string_view body, const KernelShape& shape) const {
    const KernelSource source{"planted", "templates/common/wave.h", "Planted", {}, shape.threads, shape.shared_bytes};
    std::string text = translation_unit(source, device_->info());
    return text.insert(text.rfind("#line 1 \"entry\""), R"(
      namespace tw { template <class> struct Planted {
        struct Args { const int* in; int* out; int64 n; };
        static TW_DEVICE void run(const Args& args) {
          const auto [in, out, n] = args;
          int* const shared = reinterpret_cast<int*>(shared_memory());
          const int thread = thread_index(), block = block_index();
#line 1 "planted"
)" + std::string(body.substr(body.starts_with('\n') ? 1 : 0)) +
                                                            "\n}};}\n");
  }

  std::unique_ptr<Device> device_;
};

// Matches a text that has all of the parts.
template <class... Parts>
auto Mentions(const Parts&... parts) {
  return ::testing::AllOf(::testing::HasSubstr(""), ::testing::HasSubstr(parts)...);
}

}  // namespace tilewright::test
