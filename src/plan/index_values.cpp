#include "plan/index_values.h"

namespace tilewright {

IndexReader::Values::Values(const IndexReader& reader, int operand)
    : problem_(reader.problem), name_(reader.signature.operands[operand].name), view_(reader.call[operand]) {
  if (reader.copies_from == nullptr) return;
  // Row by row, since the gaps between rows are not ours to read.
  const int64_t row_bytes = columns() * size_of(view_.dtype);
  copy_.resize(rows() * row_bytes);
  for (int64_t row = 0; row < rows() && row_bytes != 0; ++row) {
    reader.copies_from->copy_to_host(&copy_[row * row_bytes], view_.address(row), row_bytes, reader.call.stream);
  }
  view_.data = copy_.data();
  view_.strides[0] = columns();
}

void IndexReader::Values::require_all(int64_t min, int64_t max) const {
  for (int64_t row = 0; row < rows(); ++row) {
    for (int64_t column = 0; column < columns(); ++column) at(row, column, min, max);
  }
}

void IndexReader::Values::refuse(int64_t row, int64_t column, int64_t value, int64_t min, int64_t max) const {
  const std::string outer = view_.rank == 1 ? "" : fmt::format("[{}]", row);
  problem_.refuse(fmt::format("{}{}[{}] is {}; expected {} to {}", name_, outer, column, value, min, max));
}

}  // namespace tilewright
