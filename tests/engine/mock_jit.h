#pragma once

#include "jit/jit.h"

namespace tilewright::test {

// For the mock drivers, which run no kernel and so pass no self-check.
struct MockJit final : Jit {
  MockJit() : Jit("") {}
  std::shared_ptr<const Binary> build(const KernelSource& source, const DeviceInfo&) override {
    return std::make_shared<Binary>(Binary{.code = "\177ELF" + source.entry, .hash = identity_of(source)});
  }
  std::optional<std::string> recall(std::string_view) override { return "passed"; }
};

}  // namespace tilewright::test
