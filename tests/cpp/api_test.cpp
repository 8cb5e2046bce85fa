// What only the C++ API offers. The engine is tests/python/lookup_model.py's.
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <string>
#include <vector>

#include "burnish/burnish.h"
#include "burnish/model.h"
#include "engine/engine_impl.h"

namespace burnish {
namespace {

using Rows = std::array<float, 6>;

class Api : public testing::Test {
 protected:
  Api() { bind(); }

  void bind() {
    context.set_input("x", {DataType::f32, {2, 4}, x.data()});
    context.set_input("ids", {DataType::i64, {2}, ids.data()});
  }

  static Engine load() {
    return Engine::load(BURNISH_TEST_DATA "/format1.engine", {.device = {Device::Kind::cpu}});
  }

  static OnnxModel model() {
    return OnnxModel::read(
        std::as_bytes(std::span(Engine::Impl::of(load()).state()->file.source.model.view())));
  }

  // The engine is a temporary: a context must keep it alive.
  Context context = load().create_context();
  std::array<float, 8> x{};
  std::array<int64_t, 2> ids{4, 1};
  Rows rows{};
};

TEST_F(Api, DescribesInputs) {
  const TensorInfo info = load().inputs().at(1);
  EXPECT_EQ(info.shape, Dims{-1});
  EXPECT_EQ(info.range.max, Dims{8});
  EXPECT_EQ(info.index_limit, 5);
}

TEST_F(Api, KnowsOutputShapesBeforeARun) {
  EXPECT_EQ(context.output_shape("y"), (Dims{2, 3}));
  EXPECT_THROW(context.output("y"), Error);
}

TEST_F(Api, BindingsLastAndAreReadOnEachRun) {
  context.set_output("rows", rows.data(), sizeof rows);
  context.enqueue();
  EXPECT_EQ(rows, (Rows{12, 13, 14, 3, 4, 5}));
  ids = {0, 2};
  context.enqueue();
  EXPECT_EQ(rows, (Rows{0, 1, 2, 6, 7, 8}));
  EXPECT_EQ(context.output("rows").data, rows.data());
}

TEST_F(Api, AnOutputMayShareMemoryWithAnInput) {
  x = {0, 0, 0, 8, 0, 0, 0, 16};
  context.set_output("rows", x.data(), sizeof x);
  context.enqueue();
  context.read_output("y", rows.data());
  EXPECT_EQ(rows, (Rows{17, 19, 21, 13, 16, 19}));
  EXPECT_EQ(x, (std::array<float, 8>{12, 13, 14, 3, 4, 5, 0, 16}));
}

TEST_F(Api, RefusesAShortBufferWithoutWritingToIt) {
  context.set_output("rows", rows.data(), sizeof rows - 1);
  EXPECT_THROW(context.enqueue(), Error);
  EXPECT_EQ(rows, Rows{});
  context.set_output("rows", nullptr, 0);
  context.enqueue();
  context.read_output("rows", rows.data());
  EXPECT_EQ(rows, (Rows{12, 13, 14, 3, 4, 5}));
}

TEST_F(Api, KeptOutputOutlivesLaterRunsAndTheContext) {
  context.enqueue();
  const std::shared_ptr<void> kept = context.keep_output("rows");
  ids = {0, 0};
  context.enqueue();
  context = load().create_context();
  EXPECT_EQ(*static_cast<const Rows*>(kept.get()), (Rows{12, 13, 14, 3, 4, 5}));
}

TEST_F(Api, ChecksInputsAgainstTheChosenProfile) {
  const auto batches = [](int64_t least, int64_t most) {
    return Profile{{"x", {{least, 4}, {most, 4}, {most, 4}}}};
  };
  const Engine engine = model().build(
      {.shapes = batches(1, 1), .device = {Device::Kind::cpu}, .more_profiles = {batches(2, 3)}});
  EXPECT_EQ(engine.profile_count(), 2);
  EXPECT_EQ(engine.inputs(1).at(1).range.min, Dims{2});
  EXPECT_THROW(engine.inputs(2), Error);
  const Compiled& built = *Engine::Impl::of(engine).state()->compiled;
  EXPECT_EQ(size_profiles(built.module, built.tensors).at(1).opt.at(0), 3);

  context = engine.create_context();
  EXPECT_THROW(bind(), Error);
  EXPECT_THROW(context.use_profile(2), Error);
  context.use_profile(1);
  bind();
  context.enqueue();
  context.read_output("rows", rows.data());
  EXPECT_EQ(rows, (Rows{12, 13, 14, 3, 4, 5}));
}

TEST_F(Api, InputsMayStayFromAnotherProfileButNotFromTwo) {
  const auto batch = [](int64_t count) {
    return Profile{{"x", {{count, 4}, {count, 4}, {count, 4}}}};
  };
  context =
      model()
          .build({.shapes = batch(2), .device = {Device::Kind::cpu}, .more_profiles = {batch(1)}})
          .create_context();
  bind();
  context.use_profile(1);
  context.enqueue();
  context.read_output("rows", rows.data());
  EXPECT_EQ(rows, (Rows{12, 13, 14, 3, 4, 5}));
  context.set_input("ids", {DataType::i64, {1}, ids.data()});
  EXPECT_THROW(context.enqueue(), Error);
}

TEST_F(Api, DescribesAModelBeforeItIsBuilt) {
  const OnnxModel read = model();
  EXPECT_EQ(read.inputs().at(0).shape, (Dims{-1, 4}));
  EXPECT_EQ(read.outputs().at(1).name, "rows");
  EXPECT_EQ(read.nodes().at(2).op_type, "Gather");
  EXPECT_EQ(read.describe({"projected"}).at(0).shape, (Dims{-1, 3}));
  EXPECT_THROW(read.describe({"project"}), Error);
  EXPECT_THROW(OnnxModel::read(load().serialize()), Error);
}

TEST_F(Api, NeedsTheCallersArenaIfItHasNone) {
  context = load().create_context_without_arena();
  bind();
  EXPECT_THROW(context.enqueue(), Error);
  alignas(64) std::array<std::byte, 4096> arena{};
  EXPECT_THROW(context.set_arena(&arena[8], 2048), Error);
  context.set_arena(arena.data(), arena.size());
  context.enqueue();
  context.read_output("rows", rows.data());
  EXPECT_EQ(rows, (Rows{12, 13, 14, 3, 4, 5}));
}

/// Its work is not done until something waits for it.
class QueuedRuns : public Api {
 protected:
  QueuedRuns() {
    setenv("BURNISH_SIMULATE_GPU", "1", 1);
    context = load().create_context();
    bind();
    set_log_sink([this](Severity, std::string_view message) { logged.emplace_back(message); },
                 Severity::error);
  }
  ~QueuedRuns() override {
    unsetenv("BURNISH_SIMULATE_GPU");
    set_log_sink({}, Severity::warning);
  }

  void enqueue_bad_run() {
    context.set_input("ids", {DataType::i64, {2}, bad_ids.data()});
    context.enqueue();
    bind();
  }

  alignas(16) std::array<int64_t, 2> bad_ids{0, 7};
  std::vector<std::string> logged;
};

TEST_F(QueuedRuns, SynchronizeThrowsAnEarlierErrorOnce) {
  enqueue_bad_run();
  context.enqueue();
  EXPECT_THROW(context.synchronize(), Error);
  EXPECT_NO_THROW(context.synchronize());
}

TEST_F(QueuedRuns, AnEarlierErrorFailsNoLaterRunAndIsKept) {
  enqueue_bad_run();
  context.run();
  context.read_output("rows", rows.data());
  EXPECT_EQ(rows, (Rows{12, 13, 14, 3, 4, 5}));
  EXPECT_NO_THROW(context.profile());
  EXPECT_THROW(context.synchronize(), Error);
  EXPECT_FALSE(context.take_error());
}

TEST_F(QueuedRuns, ErrorsThatNobodyAsksForAreLogged) {
  for (int i = 0; i < 2; ++i) {
    enqueue_bad_run();
    context.run();
  }
  EXPECT_EQ(logged.size(), 1);
  context = load().create_context();
  ASSERT_EQ(logged.size(), 2);
  EXPECT_NE(logged[1].find("'pick'"), std::string::npos);
}

TEST_F(QueuedRuns, AnEnginesOwnLogGetsThem) {
  int errors = 0;
  const Log own{[&](Severity, std::string_view) { ++errors; }, Severity::error};
  context =
      Engine::load(BURNISH_TEST_DATA "/format1.engine", {.device = {Device::Kind::cpu}, .log = own})
          .create_context();
  bind();
  enqueue_bad_run();
  context.run();
  context = load().create_context();
  EXPECT_EQ(errors, 1);
  EXPECT_TRUE(logged.empty());
}

TEST_F(Api, RefusesBadBindings) {
  EXPECT_THROW(context.set_input("z", {DataType::f32, {2, 4}, x.data()}), Error);
  EXPECT_THROW(context.set_input("x", {DataType::f32, {2, 4}, nullptr}), Error);
  EXPECT_THROW(context.set_output("x", rows.data(), sizeof rows), Error);
  EXPECT_THROW(load().create_context().enqueue(), Error);
}

}  // namespace
}  // namespace burnish
