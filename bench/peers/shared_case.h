#pragma once

#include <cstdint>
#include <vector>

#include "plan/checking/test_case.h"
#include "support/file_descriptor.h"

namespace tilewright::peers {

// One problem's inputs, laid out in the file that every worker reads.
class SharedCase {
 public:
  struct Operand {
    int position;
    OperandSpec spec;
    int64_t storage_offset;  // in the file, of its first guard
    int64_t offset;          // of its first element
    Tensor layout;
  };

  SharedCase(const FileDescriptor& file, const Signature& signature, TestCase inputs);

  const TestCase& inputs() const { return inputs_; }
  // Those that are present.
  const std::vector<Operand>& operands() const { return operands_; }
  int64_t bytes() const { return bytes_; }

  // Fills the file's outputs with NaN again, so that one implementation can't pass on another's result.
  void poison_outputs() const;
  // The outputs, as the file has them now, with the indices and scales but no other input.
  TestCase read_outputs() const;

 private:
  const FileDescriptor& file_;
  TestCase inputs_;
  std::vector<Operand> operands_;
  int64_t bytes_ = 0;
};

}  // namespace tilewright::peers
