#include "ops/index_values.h"

namespace tilewright {

IndexReader::Values::Values(const IndexReader& reader, int operand)
    : problem_(reader.problem), name_(reader.signature.operands[operand].name), view_(reader.call[operand]) {
  // Row by row, since the gaps between rows are not ours to read.
  const int64_t rows = view_.rank == 1 ? 1 : view_.shape[0];
  const int64_t row_bytes = view_.shape[view_.rank - 1] * size_of(view_.dtype);
  bytes_.resize(rows * row_bytes);
  for (int64_t row = 0; row < rows && row_bytes != 0; ++row) {
    reader.device.copy_to_host(&bytes_[row * row_bytes], view_.address(row), row_bytes, reader.call.stream);
  }
}

int64_t IndexReader::Values::at(int64_t index, int64_t least, int64_t most) const {
  const auto value = load_value(view_.dtype, &bytes_[index * size_of(view_.dtype)]);
  if (value >= least && value <= most) return static_cast<int64_t>(value);
  const int64_t width = view_.shape[view_.rank - 1];
  const std::string row = view_.rank == 1 ? "" : fmt::format("[{}]", index / width);
  problem_.refuse(fmt::format("{}{}[{}] is {:.0f}; expected {} to {}", name_, row, index % width, value, least, most));
}

int64_t IndexReader::Values::at(int64_t row, int64_t column, int64_t least, int64_t most) const {
  return at(row * view_.shape[1] + column, least, most);
}

void IndexReader::Values::require_all(int64_t least, int64_t most) const {
  for (int64_t index = 0; index < view_.elements(); ++index) at(index, least, most);
}

}  // namespace tilewright
