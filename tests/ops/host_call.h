#pragma once

#include <sys/mman.h>

#include <cstring>
#include <memory>
#include <vector>

#include "plan/checking/test_case.h"
#include "plan/op.h"
#include "plan/plan.h"
#include "plan/registry.h"

namespace tilewright::test {

// A test case that runs in place on `cpu` or `emu`, and whose operands can be moved to other layouts first.
class HostCall {
 public:
  HostCall(const Plan& plan, const TestCase& inputs)
      : plan_(plan), before_(inputs), now_(inputs), workspace_(plan.workspace_bytes(), std::byte{0xff}) {
    for (size_t i = 0; i < now_.operands.size(); ++i) {
      if (!now_.operands[i].present()) continue;
      views[i] = own_view(i);
      call.operands[i] = &views[i];
    }
    call.scalars = inputs.scalars;
    call.workspace = workspace_.data();
    call.workspace_bytes = workspace_.size();
  }

  // Address space that costs memory only where it is touched.
  std::byte* reserve(size_t bytes) {
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    mappings_.emplace_back(start, [bytes](void* address) { munmap(address, bytes); });
    return static_cast<std::byte*>(start);
  }

  // Moves an operand to `data`, with a new stride for its first dimension.
  void move(int operand, std::byte* data, int64_t first_stride) {
    views[operand].data = data;
    views[operand].strides[0] = first_stride;
    copy(own_view(operand), views[operand]);
  }

  // Moves an operand so that the entries of its first dimension lie more than 2^32 elements apart.
  void spread(int operand) {
    constexpr int64_t kStride = (int64_t{1} << 32) + 4096;
    move(operand, reserve(views[operand].shape[0] * kStride * size_of(views[operand].dtype)), kStride);
  }

  // The operands as they are now.
  const TestCase& state() {
    for (size_t i = 0; i < now_.operands.size(); ++i) {
      if (now_.operands[i].present() && views[i].data != own_view(i).data) copy(views[i], own_view(i));
    }
    return now_;
  }

  // An operand in the memory that it started in.
  const HostTensor& own(int operand) const { return now_[operand]; }

  std::string failure() { return op_of(plan_.problem()).verify(plan_.problem(), before_, state(), {}).failure; }

  std::array<Tensor, kMaxOperands> views;
  Call call;

 private:
  Tensor own_view(size_t operand) { return now_.operands[operand].view_in(now_.operands[operand].storage().data()); }

  static void copy(const Tensor& from, const Tensor& to) {
    const int64_t bytes = from.slice(0, 0, 1).extent_bytes();
    for (int64_t i = 0; i < from.shape[0]; ++i) std::memcpy(to.address(i), from.address(i), bytes);
  }

  const Plan& plan_;
  TestCase before_, now_;
  std::vector<std::byte> workspace_;
  std::vector<std::shared_ptr<void>> mappings_;
};

}  // namespace tilewright::test
