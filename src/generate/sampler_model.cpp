#include "generate/sampler_model.h"

#include "burnish/network.h"

namespace burnish::generate {
namespace {

class SamplerWriter {
 public:
  explicit SamplerWriter(const SamplerKind& kind) : kind_(kind) {}

  OnnxModel write() {
    Id scores = cast(input("logits", kind_.logits_type, kind_.vocabulary), DataType::f32);
    const bool has_beams = kind_.method == SamplerKind::Method::beams;
    if (has_beams) scores = op("LogSoftmax", {scores});
    if (kind_.is_adjusted) scores = adjusted(scores);
    if (kind_.renormalizes) scores = op("LogSoftmax", {scores});

    Ranking picked;
    if (has_beams) {
      picked = ranking(scores);
    } else {
      picked.scores = along_rows("ReduceMax", scores);
      picked.tokens = kind_.method == SamplerKind::Method::greedy
                          ? op("ArgMax", {scores}, {{"axis", kAxis}})
                          : sampled(scores, picked.scores);
      network_.add_output(cast(picked.tokens, kind_.token_type), {"next", kind_.token_type});
    }
    network_.add_output(
        op("Concat", {cast(picked.tokens, DataType::f32), picked.scores}, {{"axis", kAxis}}),
        {"picks"});
    return network_.model();
  }

 private:
  using Id = Network::Tensor;
  static constexpr int64_t kAxis = 1;

  struct Ranking {
    Id scores = Id::none;
    Id tokens = Id::none;
  };

  Id op(std::string type, std::vector<Id> inputs, Network::Attributes attributes = {}) {
    return network_.add_node({std::move(type), std::move(inputs), std::move(attributes)})[0];
  }
  Id input(std::string name, DataType type, int64_t columns) {
    return network_.add_input({std::move(name), type, Dims{kind_.rows, columns}});
  }
  Id integer(int64_t value, Dims shape = {1}) {
    return network_.add_constant({DataType::i64, std::move(shape), &value});
  }
  Id zero(DataType type) { return cast(integer(0), type); }
  Id cast(Id x, DataType type) { return op("Cast", {x}, {{"to", static_cast<int64_t>(type)}}); }
  Id along_rows(std::string reduction, Id x) {
    return op(std::move(reduction), {x, integer(kAxis)});
  }
  Id running_sum(Id x) { return op("CumSum", {x, integer(kAxis, {})}); }

  Ranking ranking(Id scores) {
    const auto results = network_.add_node({"TopK", {scores, integer(kind_.ranked)}, {}, 2});
    return {results[0], results[1]};
  }

  Id adjusted(Id scores) {
    const Id biased = op("Add", {scores, input("biases", DataType::f32, kind_.vocabulary)});
    const Id penalties = input("penalties", DataType::f32, kind_.vocabulary);
    return op("Where", {op("Greater", {biased, zero(DataType::f32)}),
                        op("Div", {biased, penalties}), op("Mul", {biased, penalties})});
  }

  // Sums are in f64, since a whole vocabulary's tail would vanish beside the best token in f32.
  Id sampled(Id scores, Id best) {
    const Id controls = input("controls", DataType::f32, kControlCount);
    const auto control = [&](Control column) {
      return op("Gather", {controls, integer(column)}, {{"axis", kAxis}});
    };
    const auto wide = [&](Id x) { return cast(x, DataType::f64); };
    const Id none = zero(DataType::f64);
    const Ranking candidates = kind_.ranked > 0 ? ranking(scores) : Ranking{scores};
    const Id behind = op("Sub", {candidates.scores, best});
    Id weights = wide(op("Exp", {op("Div", {behind, control(kTemperature)})}));
    Id kept = op("GreaterOrEqual", {weights, wide(control(kMinP))});
    if (kind_.ranked > 0) {
      const Id before = op("Sub", {running_sum(weights), weights});
      const Id nucleus = op("Mul", {along_rows("ReduceSum", weights), wide(control(kTopP))});
      kept = op("And", {kept, op("LessOrEqual", {before, nucleus})});
    }
    weights = op("Where", {kept, weights, none});

    // However a parallel sum rounds, a token of no weight must not be drawn.
    const Id bounds = op("Where", {op("Greater", {weights, none}), running_sum(weights), none});
    const Id drawn = op("Mul", {along_rows("ReduceMax", bounds), wide(control(kDraw))});
    const Id first_past =
        op("ArgMax", {cast(op("Greater", {bounds, drawn}), DataType::f32)}, {{"axis", kAxis}});
    if (kind_.ranked == 0) return first_past;
    return op("GatherElements", {candidates.tokens, first_past}, {{"axis", kAxis}});
  }

  const SamplerKind& kind_;
  Network network_;
};

}  // namespace

OnnxModel sampler_model(const SamplerKind& kind) { return SamplerWriter(kind).write(); }

}  // namespace burnish::generate
