// The simd GEMM with 4-bit weights, and with FP8 that is scaled by tensor, channel or token.
#include <gmock/gmock.h>

#include <cmath>
#include <cstring>

#include "ops/gemm/operands.h"
#include "ops/gemm/shape.h"
#include "tests/ops/simd_checks.h"
#include "tests/support/instruction_sets.h"

namespace tilewright::gemm {
namespace {

using test::Cpu;

struct Case {
  std::string_view format;
  int k;
};

// The depths end within a step, within a packed group, and past the shortest tile_k.
constexpr Case kCases[] = {
    {"weights=int4,group=32", 288},
    {"weights=int4,group=16,zeros=1", 48},
    {"weights=int4,group=48,zeros=1,dtype=fp16", 336},
    {"weights=int4,group=64,dtype=fp16", 320},
    {"weights=int4,zeros=1", 384},
    {"weights=int4,group=0", 101},
    {"weights=int4,group=0,zeros=1,dtype=fp16", 1},
    {"weights=mxfp4,out_dtype=fp32", 288},
    {"weights=mxfp4,dtype=fp16", 32},
    {"weights=nvfp4,out_dtype=fp32", 272},
    {"weights=nvfp4,dtype=fp16", 48},
    {"weights=fp8_channel,out_dtype=fp32", 301},
    {"weights=fp8_channel,activations=tensor,dtype=e4m3fnuz", 101},
    {"weights=fp8_tensor,block=32", 301},
    {"weights=fp8_tensor,activations=tensor,out_dtype=fp16", 256},
};

// Calls action(config) with and without pairs of bf16, where the problem and the instruction set allow them.
template <class Action>
void for_each_arithmetic(std::string_view line, std::string_view more_params, const Action& action) {
  const bool can_pair = cpu::has_bf16_dot() && line.find(",dtype=fp16") == std::string_view::npos;
  for (int pairs = 0; pairs <= (can_pair ? 1 : 0); ++pairs) {
    action(Config::parse(fmt::format("{}_simd:bf16_pairs={},{}", line.substr(0, line.find(':')), pairs, more_params)));
  }
}

void expect_correct_in_small_tiles(Cpu& cpu, const std::string& line) {
  for_each_arithmetic(line, "stream_rows=12,tile_m=32,tile_n=48,tile_k=256",
                      [&](const Config& config) { cpu.expect_correct(line, config); });
}

TEST(GemmSimdFormats, EachMatchesTheReferenceInEveryFormOnEachInstructionSet) {
  test::for_each_instruction_set([] {
    Cpu cpu;
    for (const auto& [format, k] : kCases) {
      for (const std::string_view sizes : {"m=1,n=1", "m=1,n=203", "m=11,n=49", "m=13,n=17", "m=39,n=83"}) {
        expect_correct_in_small_tiles(cpu, fmt::format("gemm:{},k={},{}", sizes, k, format));
      }
    }
  });
}

TEST(GemmSimdFormats, FourBitWeightsTakeEachCountOfRows) {
  test::for_each_instruction_set([] {
    Cpu cpu;
    for (int m = 1; m <= 25; ++m) {
      for (const int zeros : {0, 1}) {
        expect_correct_in_small_tiles(cpu, fmt::format("gemm:m={},n=39,k=64,weights=int4,group=32,zeros={}", m, zeros));
      }
    }
  });
}

TEST(GemmSimdFormats, FourBitWeightsTakeGptOssDepthAndEachParameterValue) {
  Cpu cpu(3);
  for (const std::string_view format : {"weights=mxfp4", "weights=int4,group=64,zeros=1", "weights=nvfp4"}) {
    for (const int m : {3, 61}) cpu.expect_correct(fmt::format("gemm:m={},n=53,k=2880,{}", m, format));
  }
  cpu.expect_correct_with_each_value("gemm:m=261,n=31,k=96,weights=int4,group=32");
  cpu.expect_correct_with_each_value("gemm:m=27,n=391,k=1040,weights=nvfp4");
}

TEST(GemmSimdFormats, EachTakesEveryEpilogue) {
  test::for_each_instruction_set([] {
    Cpu cpu;
    for (const std::string_view format :
         {"weights=int4,group=32,zeros=1", "weights=nvfp4,dtype=fp16", "weights=fp8_channel"}) {
      for (const std::string_view epilogue : {"bias=1", "act=swiglu_oai,bias=1,bias_dtype=fp32",
                                              "act=silu,out_dtype=fp8,block=32", "out_dtype=fp8,pow2=1"}) {
        for (const int m : {2, 15}) {
          expect_correct_in_small_tiles(cpu, fmt::format("gemm:m={},n=149,k=96,{},{}", m, format, epilogue));
        }
      }
    }
  });
}

TEST(GemmSimdFormats, Pow2RoundsTheOutputsScalesUpToPowersOfTwo) {
  Cpu cpu;
  const std::string line = "gemm:m=3,n=70,k=64,weights=mxfp4,out_dtype=fp8,block=32";
  const TestCase inputs = cpu.inputs(line);
  const TestCase plain = cpu.run(line, inputs), rounded = cpu.run(line + ",pow2=1", inputs);
  for (int i = 0; i < 9; ++i) {
    const double scale = plain[kOutScales].get(i / 3, i % 3);
    EXPECT_EQ(rounded[kOutScales].get(i / 3, i % 3), std::exp2(std::ceil(std::log2(scale))));
  }
}

TEST(GemmSimdFormats, EachPassesItsSelfChecksAloneAndInGroups) {
  Cpu cpu;
  for (const auto& [format, k] : kCases) {
    for (const std::string_view start :
         {"gemm:m=70", "grouped_gemm:rows=3/0/70/1", "grouped_gemm:rows=2/50,layout=masked"}) {
      const std::string line = fmt::format("{},n=45,k={},{}", start, k, format);
      EXPECT_EQ(check_plan(prepare(cpu.runtime(), parse_problem(line))).failure, "") << line;
    }
  }
}

TEST(GemmSimdFormats, MoeTakesFourBitWeightsOnEachInstructionSet) {
  test::for_each_instruction_set([] {
    Cpu cpu;
    for (const std::string_view format :
         {"weights=int4,group=16,zeros=1,dtype=fp16", "weights=mxfp4,act=swiglu_oai,bias=1", "weights=nvfp4"}) {
      for (const int tokens : {1, 40}) {
        expect_correct_in_small_tiles(
            cpu, fmt::format("moe:tokens={},experts=5,top_k=2,hidden=96,inter=32,{}", tokens, format));
      }
    }
  });
}

TEST(GemmSimdFormats, ReadsEveryUe8m0ScaleExactly) {
  const std::string line = "gemm:m=1,n=256,k=32,weights=mxfp4,out_dtype=fp32";
  test::for_each_instruction_set([&] {
    Cpu cpu;
    const tw::PackedLayout layout = Shape(parse_problem(line), Target{}).packed_layout();
    TestCase inputs = cpu.inputs(line);
    inputs[kA].fill([] { return 1.0 / 32; });
    inputs[kB].fill([] { return 0x22; });  // both elements are 1
    for (int code = 0; code < 256; ++code) {
      inputs[kB].set(code, code / tw::kPanelRows, layout.scale(0, code % tw::kPanelRows));
    }
    const std::vector<double> row = run_case(cpu.plan(line), inputs).outputs[kOut].row(0);
    for (int code = 0; code < 255; ++code) ASSERT_EQ(row[code], std::ldexp(1.0, code - 127)) << code;
    EXPECT_TRUE(std::isnan(row[255]));
  });
}

TEST(GemmSimdFormats, ADeterministicRowDependsOnNeitherMNorThreads) {
  test::for_each_instruction_set([] {
    for (const auto& [format, k] : kCases) {
      const std::string keys = fmt::format("n=150,k={},{},deterministic=1", k, format);
      const TestCase batch = Cpu().inputs("gemm:m=131," + keys);
      const TestCase together = Cpu(3).run("gemm:m=131," + keys, batch);
      TestCase single = Cpu().inputs("gemm:m=1," + keys);
      single[kB] = batch[kB];
      single[kBScales] = batch[kBScales];
      for (const int row : {0, 5, 130}) {
        for (int i = 0; i < single[kA].extent(1); ++i) single[kA].set(batch[kA].get(row, i), 0, i);
        if (const HostTensor& scales = batch[kAScales]; scales.present()) {
          single[kAScales].set(scales.get(row % scales.extent(0), 0), 0, 0);
        }
        EXPECT_EQ(Cpu(1).run("gemm:m=1," + keys, single)[kOut].row(0), together[kOut].row(row)) << keys;
      }
    }
  });
}

}  // namespace
}  // namespace tilewright::gemm
