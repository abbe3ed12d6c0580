#include "engine/weights/weight_reader.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/parallel.h"
#include "engine/weights/convert.h"
#include "engine/weights/stored_shard.h"
#include "ops/formats/round_to_fp8.h"
#include "ops/formats/round_to_int4.h"
#include "templates/formats/fp8_conversion.h"

namespace tilewright {
namespace {

std::string transposed(const std::string& values, int64_t rows, int64_t columns) {
  constexpr int64_t kBytes = sizeof(uint16_t);
  std::string result(values.size(), '\0');
  for (int64_t i = 0; i < rows * columns; ++i) {
    std::memcpy(&result[(i % columns * rows + i / columns) * kBytes], &values[i * kBytes], kBytes);
  }
  return result;
}

void convert_to_fnuz(const formats::QuantizedMatrix& matrix, int threads) {
  cpu::for_rows(threads, matrix.rows(), matrix.k, [&](int64_t row) {
    const std::span codes(reinterpret_cast<uint8_t*>(matrix.values.address(row)), matrix.k);
    for (uint8_t& code : codes) code = tw::converted_code<tw::e4m3fn, tw::e4m3fnuz>(code);
  });
  for (float& scale : std::span(matrix.scales.as<float>(), matrix.scales.elements())) {
    scale *= tw::kScaleFactor<tw::e4m3fn, tw::e4m3fnuz>;
  }
}

}  // namespace

WeightReader::WeightReader(const Checkpoint& checkpoint, const WeightSource& source, int threads)
    : source_(source), module_(checkpoint, source), threads_(threads) {}

std::string_view WeightReader::in_place(DType dtype) const {
  const bool is_dense = source_.has_adjacent_rows() && source_.columns.count == source_.inputs();
  const bool is_as_stored = source_.stored.is_plain() && !source_.inputs_first && !source_.transposed;
  if (!is_dense || !is_as_stored || module_.values.dtype != dtype) return {};
  return bytes_under(module_.values.slice(0, source_.rows.first, source_.rows.count));
}

WeightReader::Rows WeightReader::read(Range rows, DType dtype) const {
  const WeightSource part = source_.with_rows(rows);
  if (part.held.weights.is_packed()) return {packed(part, dtype)};
  if (part.held.is_fp8()) {
    Rows result = fp8(part, dtype);
    if (part.held.weights.granularity == tw::Granularity::tensor && rows.first != 0) result.scales.clear();
    return result;
  }
  std::string values = part.stored.is_plain() ? plain(part, dtype) : dequantized(part, dtype);
  return {part.transposed ? transposed(values, rows.count, part.columns.count) : std::move(values)};
}

std::string WeightReader::plain(const WeightSource& part, DType dtype) const {
  const Tensor& from = module_.values;
  const int64_t count = part.rows.count * part.columns.count;
  std::string stored(count * size_of(from.dtype), '\0');
  gather_part(from, part, part.columns, stored.data(), threads_);
  if (from.dtype == dtype) return stored;
  std::string values(count * size_of(dtype), '\0');
  cpu::parallel_for(threads_, count, std::ssize(stored), [&](int64_t begin, int64_t end) {
    const int64_t size = size_of(from.dtype);
    const std::string_view some = std::string_view(stored).substr(begin * size, (end - begin) * size);
    std::ranges::copy(convert_values(some, from.dtype, dtype), &values[begin * size_of(dtype)]);
  });
  return values;
}

std::string WeightReader::dequantized(const WeightSource& part, DType dtype) const {
  // The part may cut anything, so whole groups are read, and each row gets scales of its own.
  tw::Format format = part.stored.format;
  format.granularity = format.group == 0 ? tw::Granularity::row : tw::Granularity::group;
  const int64_t lead = part.columns.first % (format.group == 0 ? tw::kNibblesInWord : format.group);
  const int64_t k = part.columns.count;
  const WeightSource wider = part.with_columns({-lead, lead + k});
  const MatrixBuffer matrix(format, part.rows.count, lead + k, DType::fp32);
  read_shard(module_, wider, matrix.view(), threads_);

  std::string values(part.rows.count * k * size_of(dtype), '\0');
  cpu::parallel_for(threads_, part.rows.count, std::ssize(values), [&](int64_t begin, int64_t end) {
    std::vector<double> exact(lead + k);
    for (int64_t row = begin; row < end; ++row) {
      formats::dequantize_row(matrix.view(), row, exact);
      const std::vector<float> rounded(exact.begin() + lead, exact.end());
      std::ranges::copy(convert_values(rounded, dtype), &values[row * k * size_of(dtype)]);
    }
  });
  return values;
}

std::string WeightReader::packed(const WeightSource& part, DType dtype) const {
  const tw::Format& format = part.held.weights;
  const int64_t n = part.rows.count, k = part.columns.count;
  const MatrixBuffer matrix(format, n, k, formats::scale_dtype(format, dtype));
  if (part.stored.is_plain()) {
    std::string values = plain(part, dtype);
    const Tensor weights = Tensor::dense(values.data(), dtype, {n, k});
    cpu::for_rows(threads_, n, k, [&](int64_t row) { formats::round_to_int4(weights, row, matrix.view()); });
  } else {
    read_shard(module_, part, matrix.view(), threads_);
  }
  const int64_t panel_bytes = formats::packed_layout(format, k).panel_bytes();
  std::string panels(ceil_div(n, tw::kPanelRows) * panel_bytes, '\0');
  cpu::for_rows(threads_, ceil_div(n, tw::kPanelRows), panel_bytes, [&](int64_t panel) {
    formats::pack_panel(matrix.view(), panel, reinterpret_cast<std::byte*>(&panels[panel * panel_bytes]));
  });
  return panels;
}

WeightReader::Rows WeightReader::fp8(const WeightSource& part, DType dtype) const {
  const tw::Format& format = part.held.weights;
  const int64_t n = part.rows.count, k = part.columns.count;
  const MatrixBuffer buffer(format, n, k, DType::fp32, dtype);
  const formats::QuantizedMatrix& matrix = buffer.view();
  if (part.stored.is_plain()) {
    const DType half = module_.values.dtype == DType::fp16 ? DType::fp16 : DType::bf16;
    std::string values = plain(part, half);
    formats::round_to_fp8(Tensor::dense(values.data(), half, {n, k}), matrix, threads_);
  } else {
    read_shard(module_, part, matrix, threads_);
    if (dtype == DType::e4m3fnuz) convert_to_fnuz(matrix, threads_);
  }
  return {std::string(bytes_under(matrix.values)), std::string(bytes_under(matrix.scales))};
}

}  // namespace tilewright
