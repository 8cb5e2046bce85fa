// Our own tactics are planned and compiled for each GPU family, with no GPU at hand. Loading a
// kernel fails if it did not compile, or needs more shared memory than the family has.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <set>

#include "backend/chain_tactic.h"
#include "cuda/backend.h"
#include "cuda/installations.h"
#include "fusion/fuse.h"
#include "ir/text.h"
#include "passes/optimize.h"
#include "plan/chains.h"
#include "scoped_variable.h"
#include "support/log.h"

namespace burnish {
namespace {

constexpr const char* kModel = R"(
  graph(%x: f32[16,32,32,64], %mask: f32[16,1024,1024]) {
    %filter = constant value=f32[128,3,3,64]{...}
    %image = conv strides=[1,1] dilations=[1,1] pad_before=[1,1] pad_after=[1,1] groups=1 %x, %filter
    %rows = reshape shape=[16384,128] %image
    %weights = constant value=f32[128,256]{...}
    %product = matmul %rows, %weights
    %heads = reshape shape=[16,1024,256] %product
    %keys = transpose perm=[0,2,1] %heads
    %scores = matmul %heads, %keys
    %masked = map fn=add %scores, %mask
    %shares = softmax axis=2 %masked
    %y = matmul %shares, %heads
    return %y
  })";

/// Small enough for warps to split its depth.
std::string small_product(std::string_view type, int rows = 50) {
  return text(R"(
    graph(%x: {0}[{1},2048]) {{
      %weights = constant value={0}[2048,72]{{...}}
      %y = matmul %x, %weights
      return %y
    }})",
              type, rows);
}

constexpr const char* kDecodingStep = R"(
  graph(%x: f16[1,2048], %cache: f16[8,1,4096,64], %mask: f32[1,1,1,4096], %spans: i32[1,1,1,3]) {
    %weights = constant value=f16[2048,2048]{...}
    %product = matmul %x, %weights
    %narrow = cast to=f16 %product
    %q = reshape shape=[8,4,1,64] %narrow
    %keys = broadcast shape=[8,4,4096,64] %cache
    %bias = broadcast shape=[8,4,1,4096] %mask
    %visible = broadcast shape=[8,4,1,3] %spans
    %y = attention %q, %keys, %keys, %bias, %visible
    return %y
  })";

/// A stem with no pooling, and a bottleneck.
constexpr const char* kChains = R"(
  graph(%x: f32[32,64,64,3]) {
    %w0 = constant value=f32[64,3,3,3]{...}
    %stem = conv strides=[2,2] dilations=[1,1] pad_before=[1,1] pad_after=[1,1] groups=1 %x, %w0
    %w1 = constant value=f32[64,3,3,64]{...}
    %head = conv strides=[1,1] dilations=[1,1] pad_before=[1,1] pad_after=[1,1] groups=1 %stem, %w1
    %w2 = constant value=f32[256,1,1,64]{...}
    %body = conv strides=[1,1] dilations=[1,1] pad_before=[0,0] pad_after=[0,0] groups=1 %head, %w2
    %w3 = constant value=f32[64,1,1,256]{...}
    %tail = conv strides=[1,1] dilations=[1,1] pad_before=[0,0] pad_after=[0,0] groups=1 %body, %w3
    return %tail
  })";

cuda::DeviceInfo example_of(const cuda::Family& family) {
  return {family.example, family.sm, 100, family.shared_kib << 10};
}

class CudaTargets : public testing::TestWithParam<cuda::Family> {
 protected:
  void SetUp() override {
    const auto verdicts = cuda::judge(cuda::find_installations(), example_of(GetParam()));
    if (!verdicts.empty() && !verdicts[0].objection.empty()) GTEST_SKIP() << verdicts[0].objection;
    backend = cuda::make_offline_backend(example_of(GetParam()), {.optimization_level = 1});
  }

  Program program_of(const std::string& model, std::optional<Narrowing> narrowing = {}) const {
    Module module = parse(model);
    optimize(module, {.device = backend->capabilities(),
                      .narrow = std::move(narrowing),
                      .sparse_weights = true});
    return fuse(module, std::bind_front(&Backend::accepts, backend.get()));
  }

  /// Compiles each tactic's first choice for the matrix work, and returns which there were. The
  /// generic tactic's are left out unless `with_generic`, and if `only` names any, all others.
  std::set<std::string> compile(const Program& program, bool with_generic,
                                const std::set<std::string_view>& only = {}) const {
    std::vector<std::unique_ptr<Kernel>> kernels;
    std::set<std::string> offered;
    for (const ComputeStep* step : program.layers()) {
      if (!step->region.anchor) continue;
      for (const auto& tactic : backend->tactics()) {
        if (!only.empty() && !only.contains(tactic->name())) continue;
        const Offer offer = tactic->offer(step->region);
        if (offer.configs.empty() || (!with_generic && tactic->name() == "generic")) continue;
        if (offered.insert(text("{} {}", name_of(step->region.anchor->op), tactic->name())).second)
          kernels.push_back(tactic->make(step->region, offer.configs[0]));
      }
    }
    expect_no_spills(kernels);
    return offered;
  }

  void expect_no_spills(std::span<const std::unique_ptr<Kernel>> kernels) const {
    const Log log{[](Severity, std::string_view message) {
                    EXPECT_EQ(message.find("spill"), std::string_view::npos) << message;
                  },
                  Severity::verbose};
    const LogScope logging(log);
    backend->compile({});
    for (const auto& kernel : kernels) kernel->load();
  }

  std::shared_ptr<Backend> backend;

 private:
  /// A cached kernel has no report from the compiler.
  ScopedVariable no_kernel_cache_{"BURNISH_CACHE_DIR", ""};
};

TEST_P(CudaTargets, CompileEveryKindOfMatrixWorkWithNoSpills) {
  std::set<std::string> expected{"conv generic", "matmul generic", "conv mma", "matmul mma"};
  if (GetParam().tensor_cores) expected.insert({"attention generic", "attention mma_attention"});
  if (GetParam().wgmma)
    expected.insert({"conv wgmma", "matmul wgmma", "attention wgmma_attention"});
  EXPECT_EQ(compile(program_of(kModel, Narrowing{}), true), expected);
}

TEST_P(CudaTargets, CompileTheOtherTypesWithNoSpills) {
  for (const std::string_view type : {"f32", "i8", "f8e4m3"}) {
    if (type == "f8e4m3" && !GetParam().fp8) continue;
    EXPECT_TRUE(compile(program_of(small_product(type)), false).contains("matmul mma")) << type;
  }
  EXPECT_TRUE(compile(program_of(small_product("f16", 4)), false).contains("matmul few_rows"));
}

TEST_P(CudaTargets, CompileADecodingStepWithNoSpills) {
  const std::set<std::string> offered =
      compile(program_of(kDecodingStep), false, {"few_rows", "split_attention"});
  EXPECT_EQ(offered, (std::set<std::string>{"attention split_attention", "matmul few_rows"}));
}

TEST_P(CudaTargets, CompileSparseProductsAndFp8ScoresWithNoSpills) {
  const Program program = program_of(R"(
    graph(%x: f16[9000,64], %tokens: f8e4m3[100,512,2,128]) {
      %group = constant value=f16[4,1]{1,0,0,2}
      %zeros = constant value=f16[4,1]{0,0,0,0}
      %four = concat axis=0 %group, %group, %zeros, %group
      %column = concat axis=0 %four, %four, %four, %four
      %weights = concat axis=1 %column, %column, %column, %column, %column, %column, %column, %column
      %y = matmul %x, %weights
      %apart = transpose perm=[0,2,1,3] %tokens
      %uneven = reshape shape=[200,512,128] %apart
      %wide = cast to=f32 %uneven
      %z = attention %wide, %wide, %wide
      return %y, %z
    })",
                                     Narrowing{});
  std::set<std::string> expected;
  if (GetParam().wgmma) expected = {"matmul sparse_wgmma", "attention wgmma_attention"};
  EXPECT_EQ(compile(program, false, {"sparse_wgmma", "wgmma_attention"}), expected);
}

TEST_P(CudaTargets, CompileChainsWithNoSpills) {
  std::map<std::string, std::unique_ptr<Kernel>> by_tactic;
  for (const ChainOfSteps& found : find_chains(program_of(kChains, Narrowing{}))) {
    for (const auto& tactic : backend->chain_tactics()) {
      const Offer offer = tactic->takes(found.chain) ? tactic->offer(found.chain) : Offer{};
      if (!offer.configs.empty() &&
          (found.chain.links.size() == 3 || tactic->name() == "chained_stem"))
        by_tactic[std::string(tactic->name())] = tactic->make(found.chain, offer.configs[0]);
    }
  }
  std::set<std::string> expected;
  if (GetParam().tensor_cores)
    expected = {"chained_stem", GetParam().wgmma ? "chained_products" : "chained_mma"};
  std::set<std::string> offered;
  std::vector<std::unique_ptr<Kernel>> kernels;
  for (auto& [name, kernel] : by_tactic) {
    offered.insert(name);
    kernels.push_back(std::move(kernel));
  }
  EXPECT_EQ(offered, expected);
  expect_no_spills(kernels);
}

TEST_P(CudaTargets, RefuseConfigsThatTheyCouldNotHaveOffered) {
  const Program program = program_of(kModel, Narrowing{});
  for (const ComputeStep* step : program.layers()) {
    if (step->region.anchored_by<Attention>() != nullptr) continue;
    for (const auto& tactic : backend->tactics()) {
      for (Config config : tactic->offer(step->region).configs) {
        config.name += "7";
        EXPECT_THROW(tactic->make(step->region, config), Error) << config.name;
      }
      for (const char* name : {"columns=0", "factors=", "rows=-1,stages=99", "[,="})
        EXPECT_THROW(tactic->make(step->region, {name, {1, 2, 3}}), Error) << tactic->name();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Families, CudaTargets, testing::ValuesIn(cuda::kFamilies),
                         [](const auto& family) { return "sm" + std::to_string(family.param.sm); });

TEST(CudaFamilies, AGpuWithNoRowGetsWhatEveryLaterArchitectureKeeps) {
  EXPECT_TRUE(std::ranges::is_sorted(cuda::kFamilies, {}, &cuda::Family::sm));
  EXPECT_TRUE(cuda::family_of(90).wgmma);
  for (const int sm : {91, 101, 130}) {
    const cuda::Family family = cuda::family_of(sm);
    EXPECT_TRUE(family.mma && family.overlap && !family.wgmma) << sm;
  }
}

TEST(CudaFamilies, AGpuActsOnlyAsAFamilyWhoseKernelsItCanRun) {
  const auto acting = [](int real, const char* as) {
    return cuda::acting_as(example_of(cuda::family_of(real)), as);
  };
  EXPECT_EQ(acting(90, "75").describe(), "H100 (sm_90, acting as sm_75)");
  EXPECT_EQ(acting(90, "sm_86").shared_bytes, 99 << 10);
  EXPECT_EQ(acting(86, "80").shared_bytes, 99 << 10);
  EXPECT_FALSE(acting(90, "120").family().wgmma);
  EXPECT_FALSE(acting(90, "90").is_acting());
  EXPECT_THROW(acting(86, "89"), Error);
  EXPECT_THROW(acting(89, "120"), Error);
  EXPECT_THROW(acting(120, "90"), Error);
  for (const char* name : {"8.6", "85", "86,75", "ampere"}) EXPECT_THROW(acting(90, name), Error);
}

}  // namespace
}  // namespace burnish
