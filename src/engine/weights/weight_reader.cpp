#include "engine/weights/weight_reader.h"

#include <algorithm>
#include <cstring>

#include "engine/weights/convert.h"
#include "ops/small/convert_fp8/simd.h"
#include "ops/small/quantize/simd.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace tilewright {
namespace {

tw::View dense_view(void* data, int64_t columns) { return {data, {columns, 1}}; }

// to[row][column] = from[column][row]
template <class Element>
void copy_transposed(std::string_view from, int64_t from_stride, int64_t rows, int64_t columns, char* to,
                     int64_t to_stride) {
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(to + (row * to_stride + column) * sizeof(Element),
                  &from[(column * from_stride + row) * sizeof(Element)], sizeof(Element));
    }
  }
}

void copy_rows(std::string_view from, int64_t stride, int64_t rows, int64_t row_bytes, char* to) {
  for (int64_t row = 0; row < rows; ++row) std::memcpy(to + row * row_bytes, &from[row * stride], row_bytes);
}

}  // namespace

WeightReader::WeightReader(const Checkpoint& checkpoint, const WeightSource& source)
    : source_(source), stored_(checkpoint.require(source.name, source.shape, source.stored_block() != 0)) {
  if (source.stored_block() == 0) return;
  std::vector<int64_t> shape = source.shape;
  for (size_t dim = shape.size() - 2; dim < shape.size(); ++dim)
    shape[dim] = ceil_div(shape[dim], source.stored_block());
  scales_ = &checkpoint.require(source.scales_name(), shape, false);
}

std::string_view WeightReader::in_place(DType dtype) const {
  const bool is_all = source_.rows.count * source_.columns.count * size_of(dtype) == std::ssize(stored_.bytes);
  return is_all && !source_.transposed && stored_.dtype == dtype ? stored_.bytes : std::string_view();
}

WeightReader::Rows WeightReader::read(Range rows, DType dtype, int64_t block, int threads) const {
  const WeightSource part = source_.with_rows(rows);
  if (is_fp8(dtype)) {
    return scales_ != nullptr ? converted_fp8(part, dtype, block, threads) : quantised(part, dtype, block, threads);
  }
  if (scales_ != nullptr) return {dequantised(part, dtype)};
  return {stored_.dtype == dtype ? gather(part) : convert_values(gather(part), *stored_.dtype, dtype)};
}

std::string WeightReader::gather(const WeightSource& part) const {
  const WeightSource stored = part.transposed ? part.transpose() : part;
  const int64_t element = size_of(*stored_.dtype);
  const int64_t stride = stored.stored_columns();
  const int64_t first = (stored.matrix * stored.stored_rows() + stored.rows.first) * stride + stored.columns.first;
  const auto transpose = element == 1   ? copy_transposed<uint8_t>
                         : element == 2 ? copy_transposed<uint16_t>
                                        : copy_transposed<uint32_t>;
  std::string values(part.rows.count * part.columns.count * element, '\0');
  // A few columns bring in the whole of their rows, so this goes in bands, and the host never holds much of the file.
  constexpr int64_t kBandBytes = 8 << 20;
  const int64_t band = ceil_div(kBandBytes, stride * element), width = stored.columns.count;
  for (int64_t row = 0; row < stored.rows.count; row += band) {
    const int64_t rows = std::min(band, stored.rows.count - row);
    const std::string_view from =
        stored_.bytes.substr((first + row * stride) * element, ((rows - 1) * stride + width) * element);
    if (part.transposed) {
      transpose(from, stride, width, rows, &values[row * element], stored.rows.count);
    } else {
      copy_rows(from, stride * element, rows, width * element, &values[row * width * element]);
    }
    drop_from_memory(from);
  }
  return values;
}

float WeightReader::scale_at(const WeightSource& part, int64_t row, int64_t column) const {
  int64_t band = (part.rows.first + row) / part.stored_block();
  int64_t across = (part.columns.first + column) / part.stored_block();
  if (part.transposed) std::swap(band, across);
  const int64_t bands = ceil_div(part.stored_rows(), part.stored_block());
  const int64_t index = (part.matrix * bands + band) * scales_->shape.back() + across;
  return static_cast<float>(load_value(*scales_->dtype, &scales_->bytes[index * size_of(*scales_->dtype)]));
}

std::string WeightReader::dequantised(const WeightSource& part, DType dtype) const {
  const std::string fp8_values = gather(part);
  std::vector<float> values(fp8_values.size());
  for (int64_t row = 0; row < part.rows.count; ++row) {
    for (int64_t column = 0; column < part.columns.count; ++column) {
      const int64_t i = row * part.columns.count + column;
      values[i] = static_cast<float>(load_value(*stored_.dtype, &fp8_values[i])) * scale_at(part, row, column);
    }
  }
  drop_from_memory(scales_->bytes);
  return convert_values(values, dtype);
}

WeightReader::Rows WeightReader::converted_fp8(const WeightSource& part, DType dtype, int64_t block,
                                               int threads) const {
  Rows rows{gather(part)};
  for (int64_t row = 0; row < part.rows.count; row += block) {
    for (int64_t column = 0; column < part.columns.count; column += block) {
      rows.scales.push_back(scale_at(part, row, column));
    }
  }
  drop_from_memory(scales_->bytes);
  if (stored_.dtype == dtype) return rows;
  const tw::View fp8_values = dense_view(rows.values.data(), part.columns.count);
  const tw::View scales = dense_view(rows.scales.data(), ceil_div(part.columns.count, block));
  cpu::convert_fp8({fp8_values, scales, fp8_values, scales, static_cast<int>(part.rows.count),
                    static_cast<int>(part.columns.count), static_cast<int>(block), static_cast<int>(block)},
                   *stored_.dtype, dtype, threads);
  return rows;
}

WeightReader::Rows WeightReader::quantised(const WeightSource& part, DType dtype, int64_t block, int threads) const {
  const DType half = stored_.dtype == DType::fp16 ? DType::fp16 : DType::bf16;
  std::string values = stored_.dtype == half ? gather(part) : convert_values(gather(part), *stored_.dtype, half);
  const int64_t columns = part.columns.count;
  const int64_t across = ceil_div(columns, block);
  Rows rows{std::string(part.rows.count * columns, '\0'),
            std::vector<float>(ceil_div(part.rows.count, block) * across)};
  cpu::quantize({dense_view(values.data(), columns), dense_view(rows.values.data(), columns),
                 dense_view(rows.scales.data(), across), static_cast<int>(part.rows.count), static_cast<int>(columns)},
                half, dtype, static_cast<int>(block), static_cast<int>(block), threads);
  return rows;
}

}  // namespace tilewright
