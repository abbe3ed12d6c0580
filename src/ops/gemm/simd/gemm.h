#pragma once

#include <cstdint>
#include <span>

#include "ops/gemm/simd/config.h"
#include "ops/gemm/simd/form.h"

namespace tilewright::gemm::simd {

// GEMMs that differ only in their rows and their weights, as experts' do.
class Groups {
 public:
  virtual int count() const = 0;
  // Zero or less for a group with nothing to do.
  virtual int64_t rows(int group) const = 0;
  virtual Args args(int group) const = 0;

 protected:
  ~Groups() = default;
};

template <class RowsOf, class ArgsOf>
class GroupsOf final : public Groups {
 public:
  GroupsOf(int count, RowsOf rows_of, ArgsOf args_of) : count_(count), rows_of_(rows_of), args_of_(args_of) {}

  int count() const override { return count_; }
  int64_t rows(int group) const override { return rows_of_(group); }
  Args args(int group) const override { return args_of_(group); }

 private:
  int count_;
  RowsOf rows_of_;
  ArgsOf args_of_;
};

// Runs GEMMs on the cpu device's threads.
class CpuGemm {
 public:
  // If `shape` is deterministic, a row's bits depend on neither the other rows, nor the threads, nor `config`.
  CpuGemm(const SimdConfig& config, const Shape& shape, const DeviceInfo& device);

  size_t workspace_bytes(int64_t max_m, int64_t k, int groups = 1) const;
  void run(const Args& args, void* workspace) const;
  // All the small groups share one parallel loop.
  void run(const Groups& groups, void* workspace) const;

 private:
  struct Worker;
  class Buffers;

  bool streams(int64_t m) const { return m <= stream_rows_; }
  Args args_for(const Groups& groups, int group) const;
  Form form_for(const Args& args) const;
  int64_t max_small_rows(int64_t k) const;
  int64_t slab_rows(int64_t m, int64_t k) const;
  int64_t stream_columns(const Args& args, int64_t groups) const;
  void run_small(const Groups& groups, std::span<const int32_t> small, const Buffers& buffers) const;
  void run_slab(const Args& slab, const Buffers& buffers) const;
  void run_tile(const Args& args, const Form& form, const float* packed, const Tile& tile, const Worker& worker) const;

  Tiling tiling_;
  int64_t dot_rows_, stream_rows_, stream_bytes_;
  int threads_;
  tw::Format b_format_;
  bool pow2_;
  bool has_lone_row_form_;
};

}  // namespace tilewright::gemm::simd
