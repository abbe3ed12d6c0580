#include "core/problem.h"

#include <gmock/gmock.h>

#include "core/config.h"
#include "tests/support/environment.h"

namespace tilewright {
namespace {

using test::error_of;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const ProblemSchema& schema() {
  static const ProblemSchema kSchema{"demo",
                                     {size_key("width", 1),
                                      list_key("lens"),
                                      size_key("other", 1, "=width"),
                                      word_key("dtype", "bf16", {"bf16", "fp16"}),
                                      flag_key("causal", "1"),
                                      {.name = "cap", .kind = KeyKind::real, .fallback = "0"}}};
  return kSchema;
}

Problem parse(std::string_view line) { return Problem::parse(schema(), line); }

TEST(Problem, IsMadeFromValuesAsFromItsLine) {
  const Problem::List lens{5, 1};
  const Problem made =
      Problem::make(schema(), {{"cap", 1.5}, {"width", 8}, {"lens", lens}, {"dtype", DType::fp16}, {"causal", false}});
  EXPECT_EQ(made.line(), "demo:width=8,lens=5/1,dtype=fp16,causal=0,cap=1.5");

  const auto refusal = [](const Problem::Settings& settings) {
    return error_of([&] { Problem::make(schema(), settings); });
  };
  EXPECT_EQ(refusal({{"width", 0}, {"lens", lens}}),
            "demo: width is 0; the minimum is 1\n  problem: demo:width=0,lens=5/1");
  EXPECT_THAT(refusal({{"dtype", DType::fp32}}), HasSubstr("expected one of bf16, fp16"));
  EXPECT_THAT(refusal({{"width", 8}}), HasSubstr("lens is required"));
  EXPECT_THAT(refusal({{"lens", Problem::List{}}}), HasSubstr("lens has 0 entries"));
}

TEST(Problem, FillsDefaultsAndExpandsRepeats) {
  const Problem problem = parse("demo:width=8,lens=2x5/1");
  EXPECT_THAT(problem.list("lens"), ElementsAre(5, 5, 1));
  EXPECT_EQ(problem.integer("other"), 8);
  EXPECT_EQ(problem.word("dtype"), "bf16");
  EXPECT_TRUE(problem.flag("causal"));
}

TEST(Problem, HasOneSpellingWhateverTheCaseSpacesAndOrder) {
  EXPECT_EQ(parse(" Demo : CAP = 1.5, lens=7/7/7/2 , dtype=BF16, Width=8,other=8,\r").line(),
            "demo:width=8,lens=3x7/2,cap=1.5");
}

TEST(Problem, ChangingAKeyLeavesItsFollowersAlone) {
  EXPECT_EQ(parse("demo:width=8,lens=1").with("width", int64_t{4}).line(), "demo:width=4,lens=1,other=8");
}

TEST(Problem, NamesTheCauseOfABadLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"demo:lens=1", "width is required"},
      {"demo:width=0,lens=1", "width is 0; the minimum is 1"},
      {"demo:width=2000000000,lens=1", "the limit is 1073741824"},
      {"demo:width=1.5,lens=1", "width is '1.5'; expected a whole number"},
      {"demo:width=1,lens=1,2", "lists use '/'"},
      {"demo:width=1,lens=1//2", "expected a list"},
      {"demo:width=1,lens=9999999999x1", "more than 1048576 entries"},
      {"demo:width=1,lens=1,width=2", "width is given twice"},
      {"demo:width=1,lens=1,depth=2", "unknown key 'depth'"},
      {"demo:width=1,lens=1,dtype=int4", "expected one of bf16, fp16"},
      {"demo:width=1,lens=1,cap=nan", "expected a number"},
  };
  for (const auto& bad : cases) {
    const std::string message = error_of([&] { parse(bad.first); });
    EXPECT_THAT(message, HasSubstr(bad.second));
    EXPECT_THAT(message, HasSubstr(std::string("problem: ") + bad.first));
  }
}

TEST(Problem, RefusesALinePast16MiBWithoutRepeatingIt) {
  const std::string message = error_of([] { parse("demo:width=1,lens=1" + std::string(size_t{16} << 20, ' ')); });
  EXPECT_THAT(message, HasSubstr("longer than the limit of 16 MiB"));
  EXPECT_LT(message.size(), 1000);
}

TEST(Problem, EscapesControlCharactersInErrors) {
  EXPECT_THAT(error_of([] { parse("demo:wi\x1b[2Jdth=1"); }), ::testing::Not(HasSubstr("\x1b")));
}

TEST(Config, SurvivesItsOwnText) {
  const Config config{"gemm_matrix", {{"tile_m", 64}, {"stages", 3}}};
  EXPECT_EQ(config.text(), "gemm_matrix:stages=3,tile_m=64");
  EXPECT_EQ(Config::parse(config.text()), config);
  EXPECT_THAT(error_of([] { Config::parse("k:tile_m=big"); }), HasSubstr("cannot read 'tile_m=big'"));
}

}  // namespace
}  // namespace tilewright
