#include "bench/peers/shared_case.h"

#include <utility>

#include "support/arithmetic.h"

namespace tilewright::peers {

SharedCase::SharedCase(const FileDescriptor& file, const Signature& signature, TestCase inputs)
    : file_(file), inputs_(std::move(inputs)) {
  constexpr int64_t kAlignment = 256;
  for (int position = 0; position < std::ssize(signature.operands); ++position) {
    HostTensor& tensor = inputs_[position];
    if (!tensor.present()) continue;
    std::byte* storage = tensor.storage().data();
    const Tensor view = tensor.view_in(storage);
    operands_.push_back(
        {position, signature.operands[position], bytes_, bytes_ + (view.as<std::byte>() - storage), view});
    file_.write_at(bytes_, tensor.storage());
    bytes_ += round_up(std::ssize(tensor.storage()), kAlignment);
  }
}

void SharedCase::poison_outputs() const {
  for (const Operand& operand : operands_) {
    if (operand.spec.access != Access::read)
      file_.write_at(operand.storage_offset, inputs_[operand.position].storage());
  }
}

TestCase SharedCase::read_outputs() const {
  TestCase outputs(Signature{}, {});
  outputs.operands.resize(inputs_.operands.size());
  for (const Operand& operand : operands_) {
    const bool is_output = operand.spec.access != Access::read;
    // `moe` is verified with the routing that it leaves, even one that was given. The large inputs have narrower types.
    if (!is_output && size_of(operand.layout.dtype) < 4) continue;
    HostTensor& tensor = outputs[operand.position] = inputs_[operand.position];
    if (is_output) file_.read_at(operand.storage_offset, tensor.storage());
  }
  return outputs;
}

}  // namespace tilewright::peers
