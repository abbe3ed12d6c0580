// `gemm` through cuBLASLt. Its matrices are column-major, so it computes the transpose of `out`: its A is the weights,
// transposed, and its B is the activations. 4-bit weights are dequantised beforehand, so that it times the 16-bit GEMM.
#include <cstring>

#include "bench/peers/protocol.h"
#include "bench/peers/worker/cublaslt_library.h"
#include "bench/peers/worker/rotation.h"
#include "ops/formats/quantized_matrix.h"
#include "ops/gemm/operands.h"
#include "ops/gemm/shape.h"

namespace tilewright::peers {
namespace {

using gemm::kA, gemm::kB, gemm::kAScales, gemm::kBScales, gemm::kOut;

// What NVIDIA recommends for Hopper.
constexpr uint64_t kWorkspaceBytes = 32 << 20;
constexpr int kMaxAlgorithms = 8;
// With block scales, the rows and the stride of the weights' scales must be multiples of this.
constexpr int64_t kScaleAlignment = 4;

int type_of(DType type) {
  if (type == DType::e4m3fn) return CublasLt::kE4m3;
  if (type == DType::fp32) return CublasLt::kFp32;
  return type == DType::bf16 ? CublasLt::kBf16 : CublasLt::kFp16;
}

// The operands as cuBLASLt wants them, on the host. Padding is zero.
struct HostOperands {
  HostOperands(const Job& job, const gemm::Shape& shape)
      : rows(shape.scaled() ? round_up(shape.m, kScaleAlignment) : shape.m),
        weights(job.operands[kB]),
        activations(rows * row_bytes(job.operands[kA])),
        out(rows * row_bytes(job.operands[kOut])) {
    const std::span<std::byte> given = bytes_of(job.operands[kA]);
    std::memcpy(activations.data(), given.data(), given.size());
    if (shape.is_packed()) dequantize_weights(shape);
    if (!shape.scaled()) return;
    const int64_t stride = round_up(shape.k_blocks(), kScaleAlignment);
    activation_scales = restrided(job.operands[kAScales], 1, rows, rows * shape.k_blocks());
    weight_scales = restrided(job.operands[kBScales], stride, 1, stride * job.operands[kBScales].shape[0]);
  }

  void dequantize_weights(const gemm::Shape& shape) {
    const formats::PackedMatrix packed{shape.packed_layout(), shape.dtype, weights};
    dequantized.resize(shape.n * shape.k * size_of(shape.dtype));
    weights = Tensor::dense(dequantized.data(), shape.dtype, {shape.n, shape.k});
    std::vector<double> values(shape.k);
    for (int64_t row = 0; row < shape.n; ++row) {
      dequantize_row(packed, row, values);
      for (int64_t i = 0; i < shape.k; ++i) store_value(shape.dtype, weights.address(row, i), values[i]);
    }
  }

  static int64_t row_bytes(const Tensor& matrix) { return matrix.strides[0] * size_of(matrix.dtype); }

  static std::vector<float> restrided(const Tensor& scales, int64_t row_stride, int64_t column_stride, int64_t size) {
    std::vector<float> packed(size);
    for (int64_t row = 0; row < scales.shape[0]; ++row) {
      for (int64_t column = 0; column < scales.shape[1]; ++column) {
        std::memcpy(&packed[row * row_stride + column * column_stride], scales.address(row, column), sizeof(float));
      }
    }
    return packed;
  }

  // In the order of gemm::Operand.
  std::vector<std::span<std::byte>> buffers() {
    return {activations, bytes_of(weights), std::as_writable_bytes(std::span(activation_scales)),
            std::as_writable_bytes(std::span(weight_scales)), out};
  }

  int64_t rows;
  Tensor weights;
  std::vector<std::byte> activations, out, dequantized;
  std::vector<float> activation_scales, weight_scales;
};

class CublasLtGemm final : public Subject {
 public:
  CublasLtGemm(const CublasLt& api, const Job& job, const gemm::Shape& shape)
      : api_(api),
        job_(job),
        shape_(shape),
        host_(job, shape),
        rotation_(job, host_.buffers()),
        workspace_(job.runtime.device(), kWorkspaceBytes),
        matmul_(api.make(api.create_matmul, api.destroy_matmul, CublasLt::kComputeFp32, CublasLt::kFp32)),
        weights_(layout_of(host_.weights, shape.n)),
        activations_(layout_of(job.operands[kA], host_.rows)),
        out_(layout_of(job.operands[kOut], host_.rows)) {
    set(CublasLt::kTransposeA, CublasLt::kTransposed);
    if (shape.scaled()) {
      set(CublasLt::kAScaleMode, CublasLt::kScalePer128x128);
      set(CublasLt::kBScaleMode, CublasLt::kScalePer128);
    }
    point_at_scales();
    find_algorithms();
  }

  Description describe() const override {
    Description description{api_.version_text()};
    const std::string padding = host_.rows == shape_.m ? "" : fmt::format(", m padded to {}", host_.rows);
    const std::string weights = shape_.is_packed() ? fmt::format(", weights in {}", name_of(shape_.dtype)) : "";
    for (size_t i = 0; i < algorithms_.size(); ++i) {
      description.variants.push_back(
          fmt::format("algorithm {} of {}{}{}", i + 1, algorithms_.size(), padding, weights));
    }
    return description;
  }

  void launch(int variant) override { multiply(algorithms_.at(variant)); }
  void advance() override { rotation_.advance(); }

  void run_once(int variant) override {
    const std::span<std::byte> out = bytes_of(job_.operands[kOut]);
    std::memcpy(host_.out.data(), out.data(), out.size());
    rotation_.upload(kOut);
    launch(variant);
    rotation_.download(kOut);
    std::memcpy(out.data(), host_.out.data(), out.size());
  }

 private:
  CublasLt::Owned layout_of(const Tensor& matrix, uint64_t rows) const {
    return api_.make(api_.create_layout, api_.destroy_layout, type_of(matrix.dtype),
                     static_cast<uint64_t>(matrix.shape[1]), rows, matrix.strides[0]);
  }

  template <class Value>
  void set(int attribute, Value value) const {
    api_.check(api_.set_matmul_attribute, matmul_.get(), attribute, static_cast<const void*>(&value), sizeof value);
  }

  void point_at_scales() const {
    if (!shape_.scaled()) return;
    set(CublasLt::kAScales, rotation_.address(kBScales));
    set(CublasLt::kBScales, rotation_.address(kAScales));
  }

  void multiply(const CublasLt::Algorithm& algorithm) const {
    const float one = 1;
    const float zero = 0;
    point_at_scales();
    api_.check(api_.multiply, api_.handle(), matmul_.get(), &one, rotation_.address(kB), weights_.get(),
               rotation_.address(kA), activations_.get(), &zero, rotation_.address(kOut), out_.get(),
               rotation_.address(kOut), out_.get(), &algorithm, workspace_.data(), workspace_.bytes(), job_.stream);
  }

  // Keeps the suggestions that launch.
  void find_algorithms() {
    const CublasLt::Owned preference = api_.make(api_.create_preference, api_.destroy_preference);
    api_.check(api_.set_preference_attribute, preference.get(), CublasLt::kMaxWorkspaceBytes, &kWorkspaceBytes,
               sizeof kWorkspaceBytes);
    std::array<CublasLt::Heuristic, kMaxAlgorithms> suggested{};
    int found = 0;
    api_.check(api_.suggest_algorithms, api_.handle(), matmul_.get(), weights_.get(), activations_.get(), out_.get(),
               out_.get(), preference.get(), kMaxAlgorithms, suggested.data(), &found);
    std::string reason = "it has no algorithm for this problem";
    for (const CublasLt::Heuristic& each : std::span(suggested).first(found)) {
      if (each.status != 0) continue;
      try {
        multiply(each.algorithm);
        algorithms_.push_back(each.algorithm);
      } catch (const Error& error) {
        reason = error.what();
      }
    }
    if (algorithms_.empty()) throw Dropped{status::kRefused, reason};
  }

  const CublasLt& api_;
  const Job& job_;
  gemm::Shape shape_;
  HostOperands host_;
  Rotation rotation_;
  DeviceBuffer workspace_;
  CublasLt::Owned matmul_, weights_, activations_, out_;
  std::vector<CublasLt::Algorithm> algorithms_;
};

}  // namespace

std::unique_ptr<Subject> make_cublaslt(const Job& job) {
  const CublasLt& api = CublasLt::on(job.runtime.info());
  if (job.problem.op() != "gemm") throw Dropped{status::kUnsuited};
  const gemm::Shape shape(job.problem, job.runtime.info().target);
  if (shape.act || shape.bias || shape.quantizes()) throw Dropped{status::kSkipped, "it is not timed with an epilogue"};
  if (shape.scaled() && (shape.dtype != DType::e4m3fn || shape.scale_block() != 128)) {
    throw Dropped{status::kSkipped, "its block scales are for e4m3fn, in blocks of 128"};
  }
  return std::make_unique<CublasLtGemm>(api, job, shape);
}

}  // namespace tilewright::peers
