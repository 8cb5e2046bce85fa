// Loops and conditionals. The first output that is asked for lowers the whole of one.
#include <algorithm>

#include "nvinfer/network/emitter.h"

namespace burnish::compat {
namespace {

using Boundaries = std::vector<const Layer*>;

template <class Interface>
struct Named : Interface, Construct {
  ~Named() override = default;
};

template <class Interface>
Construct& construct_of(const Interface* interface) {
  return const_cast<Named<Interface>&>(static_cast<const Named<Interface>&>(*interface));
}

template <class Interface>
const Interface& facade_of(const Layer* layer) {
  return static_cast<const Interface&>(*layer->facade);
}

/// A layer that lets a tensor in is lowered by itself only while its shape is asked for.
void require_shapes_only(const Emitter& c) {
  if (c.translation().purpose() == Translation::Purpose::shapes) return;
  throw Error("its output is used outside '" + c.layer().construct->name + "'",
              "pass the value through an output layer of that, and put no assertion within it");
}

Term unknown_like(const Term& x) {
  Emitter& c = x.emitter();
  return {c, c.translation().network().add_parameter(Network::Graph::main, x.id())};
}

Terms lower_recurrence(Emitter& c, const nv::IRecurrenceLayer& /*layer*/) {
  require_shapes_only(c);
  return {unknown_like(c.input(0))};
}

Terms lower_iterator(Emitter& c, const nv::IIteratorLayer& layer) {
  require_shapes_only(c);
  const Term x = c.input(0);
  return {x.taken(c.axis(layer.getAxis(), x.rank()), unknown_like(c.integer(0)))};
}

Terms lower_conditional_input(Emitter& c, const nv::IIfConditionalInputLayer& /*layer*/) {
  require_shapes_only(c);
  return c.inputs();
}

template <class Interface>
Terms lower_nothing(Emitter& /*c*/, const Interface& /*layer*/) {
  return {};
}

/// A subgraph's results must be its own nodes' outputs.
void finish_graph(Emitter& body, const Terms& results) {
  std::vector<Network::Tensor> ids;
  for (const Term& result : results) ids.push_back(Term(body, result.id()).apply("Identity").id());
  body.translation().network().set_results(body.graph(), ids);
}

Terms bound(Emitter& c, const Boundaries& outputs, const Terms& values) {
  for (size_t i = 0; i < outputs.size(); ++i)
    c.translation().bind_output(*outputs[i], values[i].id());
  return {values[std::ranges::find(outputs, &c.layer()) - outputs.begin()]};
}

Term as_condition(const Term& x) {
  if (x.type() != DataType::boolean) throw Error("its condition must be a boolean");
  return x.rank() == 0 ? x : x.reshaped(Dims());
}

Terms lower_conditional(Emitter& c, const nv::IIfConditionalOutputLayer& /*layer*/) {
  const Construct& conditional = *c.layer().construct;
  const Boundaries conditions = conditional.boundaries_of(nv::LayerType::kCONDITION);
  if (conditions.empty())
    throw Error("'" + conditional.name + "' has no condition", "call setCondition");
  const Term condition = as_condition(c.input_of(*conditions[0], 0));
  const Boundaries outputs = conditional.boundaries_of(nv::LayerType::kCONDITIONAL_OUTPUT);
  Attributes branches;
  for (const size_t side : {0, 1}) {
    Emitter body(c.translation(), c.layer(), c.translation().network().add_graph(c.graph()));
    Translation::Frame frame(c.translation(), &conditional, body.graph());
    for (const Layer* input : conditional.boundaries_of(nv::LayerType::kCONDITIONAL_INPUT))
      frame.bind(*input, c.input_of(*input, 0).id());
    Terms results;
    for (const Layer* output : outputs) results.push_back(body.input_of(*output, side));
    finish_graph(body, results);
    branches[side == 0 ? "then_branch" : "else_branch"] = body.graph();
  }
  return bound(c, outputs, c.emit_all("If", {condition}, branches, outputs.size()));
}

class LoopLowering {
 public:
  explicit LoopLowering(Emitter& c)
      : c_(c),
        loop_(*c.layer().construct),
        recurrences_(loop_.boundaries_of(nv::LayerType::kRECURRENCE)),
        outputs_(loop_.boundaries_of(nv::LayerType::kLOOP_OUTPUT)) {
    for (const Layer* limit : loop_.boundaries_of(nv::LayerType::kTRIP_LIMIT)) {
      if (facade_of<nv::ITripLimitLayer>(limit).getTripLimit() == nv::TripLimit::kWHILE) {
        condition_ = limit;
        continue;
      }
      const Term count = c.input_of(*limit, 0);
      if (count.is_float()) throw limit->blamed(Error("a trip count must be an integer"));
      count_ = count.to(DataType::i64).reshaped(Dims());
    }
    if (!count_ && condition_ == nullptr)
      throw Error("'" + loop_.name + "' has no trip limit", "add one");
    std::ranges::copy_if(outputs_, std::back_inserter(collected_), [](const Layer* output) {
      return facade_of<nv::ILoopOutputLayer>(output).getLoopOutput() != nv::LoopOutput::kLAST_VALUE;
    });
  }

  Terms lower() {
    Terms initial;
    for (const Layer* recurrence : recurrences_) initial.push_back(c_.input_of(*recurrence, 0));
    Terms operands{count_, condition_ != nullptr ? holds_for(c_, initial) : truth()};
    operands.insert(operands.end(), initial.begin(), initial.end());
    const Terms results = c_.emit_all("Loop", operands, {{"body", body_for(initial)}},
                                      recurrences_.size() + collected_.size());
    Terms values;
    for (const Layer* output : outputs_) {
      const auto list = std::ranges::find(collected_, output);
      values.push_back(
          list == collected_.end()
              ? results[recurrence_of(*output)]
              : arranged(*output, results[recurrences_.size() + (list - collected_.begin())]));
    }
    return bound(c_, outputs_, values);
  }

 private:
  Term truth() const {
    const bool value = true;
    return c_.constant({DataType::boolean, {}, &value});
  }

  // TensorRT tests before each turn. ONNX tests once before the loop, and then after each.
  Term holds_for(Emitter& where, const Terms& state) const {
    Translation::Frame frame(c_.translation(), &loop_, where.graph());
    for (size_t i = 0; i < state.size(); ++i) frame.bind(*recurrences_[i], state[i].id());
    return as_condition(where.input_of(*condition_, 0));
  }

  Term item_of(Emitter& body, const Layer* iterator, const Term& turn) const {
    const auto& layer = facade_of<nv::IIteratorLayer>(iterator);
    const Term x = body.input_of(*iterator, 0);
    const int64_t axis = body.axis(layer.getAxis(), x.rank());
    if (!layer.getReverse()) return x.taken(axis, turn);
    return x.taken(axis, (count_ ? Term(body, count_.id()) : x.size(axis)) - 1 - turn);
  }

  Network::Graph body_for(const Terms& initial) const {
    Network& network = c_.translation().network();
    Emitter body(c_.translation(), c_.layer(), network.add_graph(c_.graph()));
    const auto parameter = [&](const Term& like) {
      return Term(body, network.add_parameter(body.graph(), like.id()));
    };
    const Term turn = parameter(c_.integer(0));
    const Term goes_on = parameter(truth());
    Translation::Frame frame(c_.translation(), &loop_, body.graph());
    for (size_t i = 0; i < initial.size(); ++i)
      frame.bind(*recurrences_[i], parameter(initial[i]).id());
    for (const Layer* iterator : loop_.boundaries_of(nv::LayerType::kITERATOR))
      frame.bind(*iterator, item_of(body, iterator, turn).id());
    Terms results;
    for (size_t i = 0; i < initial.size(); ++i) {
      const Term next = body.input_of(*recurrences_[i], 1);
      results.push_back(promoted({next, Term(body, initial[i].id())})[0].to(initial[i].type()));
    }
    results.insert(results.begin(), condition_ != nullptr ? holds_for(body, results) : goes_on);
    for (const Layer* output : collected_) results.push_back(body.input_of(*output, 0));
    finish_graph(body, results);
    return body.graph();
  }

  size_t recurrence_of(const Layer& output) const {
    const auto found = std::ranges::find(recurrences_, output.inputs[0]->producer);
    if (found != recurrences_.end()) return found - recurrences_.begin();
    throw output.blamed(Error("a last value must be that of one of the loop's recurrences"));
  }

  /// What lies beyond the last turn is 0.
  Term arranged(const Layer& output, Term rows) const {
    const auto& layer = facade_of<nv::ILoopOutputLayer>(&output);
    require_up_to(layer.getLoopOutput(), nv::LoopOutput::kREVERSE);
    if (layer.getLoopOutput() == nv::LoopOutput::kREVERSE)
      rows = rows.sliced(0, c_.integer(-1), c_.integer(INT64_MIN), -1);
    const Term length = c_.input_of(output, 1).to(DataType::i64).reshaped(Dims());
    return rows.padded(0, c_.integer(0), length - rows.size(0), {})
        .moved(0, c_.axis(layer.getAxis(), rows.rank()));
  }

  Emitter& c_;
  const Construct& loop_;
  Boundaries recurrences_;
  Boundaries outputs_;
  Boundaries collected_;
  Term count_;
  const Layer* condition_ = nullptr;
};

Terms lower_loop(Emitter& c, const nv::ILoopOutputLayer& /*layer*/) {
  return LoopLowering(c).lower();
}

template <auto kLower, class Interface = decltype(interface_of(kLower))>
Interface* add_boundary(Construct& construct, const LayerKind& kind,
                        const std::vector<nv::ITensor*>& inputs) {
  return add_layer<kLower>(*construct.network, with_explicit_batch(kind), inputs,
                           [&](Interface& added) {
                             Layer& layer = added.implementation();
                             layer.construct = &construct;
                             construct.boundaries.push_back(&layer);
                             construct.network->changed(layer);
                           });
}

std::nullptr_t refuse_second(const Construct& construct, const std::string& what) {
  construct.network->reporter().fail(Error("'" + construct.name + "' already has " + what));
  return nullptr;
}

template <class Interface>
Interface* add_construct(Definition& network, const std::string& label) {
  auto made = std::make_unique<Named<Interface>>();
  Interface* const interface = made.get();
  made->network = &network;
  made->name = "(Unnamed " + label + "* " + std::to_string(network.constructs.size()) + ")";
  network.constructs.push_back(std::move(made));
  return interface;
}

void set_name(Construct& construct, const char* name) {
  construct.network->reporter().succeeds([&] { construct.name = checked_name(name); });
}

}  // namespace
}  // namespace burnish::compat

namespace nvinfer1 {

using namespace burnish::compat;  // NOLINT(google-build-using-namespace)

ILoop* INetworkDefinition::addLoop() noexcept {
  return add_construct<ILoop>(definition_of(*this), "Loop");
}

ILoop* ILoopBoundaryLayer::getLoop() const noexcept {
  return dynamic_cast<ILoop*>(implementation().construct);
}

void ILoop::setName(const char* name) noexcept { set_name(construct_of(this), name); }
const char* ILoop::getName() const noexcept { return construct_of(this).name.c_str(); }

IRecurrenceLayer* ILoop::addRecurrence(ITensor& initial) noexcept {
  return add_boundary<lower_recurrence>(construct_of(this),
                                        {LayerType::kRECURRENCE, "Recurrence", 2}, {&initial});
}

ITripLimitLayer* ILoop::addTripLimit(ITensor& tensor, TripLimit kind) noexcept {
  Construct& loop = construct_of(this);
  for (const Layer* other : loop.boundaries_of(LayerType::kTRIP_LIMIT)) {
    if (facade_of<ITripLimitLayer>(other).getTripLimit() == kind)
      return refuse_second(loop, "a trip limit of that kind");
  }
  const LayerKind limit{.type = LayerType::kTRIP_LIMIT,
                        .label = "TripLimit",
                        .shape_inputs = kind == TripLimit::kCOUNT,
                        .outputs = 0};
  auto* const layer = add_boundary<lower_nothing<ITripLimitLayer>>(loop, limit, {&tensor});
  if (layer != nullptr) layer->implementation().store("TripLimit", kind);
  return layer;
}

IIteratorLayer* ILoop::addIterator(ITensor& tensor, int32_t axis, bool reverse) noexcept {
  auto* const layer = add_boundary<lower_iterator>(construct_of(this),
                                                   {LayerType::kITERATOR, "Iterator"}, {&tensor});
  if (layer == nullptr) return nullptr;
  layer->setAxis(axis);
  layer->setReverse(reverse);
  return layer;
}

ILoopOutputLayer* ILoop::addLoopOutput(ITensor& tensor, LoopOutput kind, int32_t axis) noexcept {
  constexpr LayerKind kKind{.type = LayerType::kLOOP_OUTPUT,
                            .label = "LoopOutput",
                            .most_inputs = 2,
                            .shape_inputs = 0b10};
  auto* const layer = add_boundary<lower_loop>(construct_of(this), kKind, {&tensor});
  if (layer == nullptr) return nullptr;
  layer->implementation().store("LoopOutput", kind);
  layer->setAxis(axis);
  return layer;
}

IIfConditional* INetworkDefinition::addIfConditional() noexcept {
  return add_construct<IIfConditional>(definition_of(*this), "Conditional");
}

IIfConditional* IIfConditionalBoundaryLayer::getConditional() const noexcept {
  return dynamic_cast<IIfConditional*>(implementation().construct);
}

void IIfConditional::setName(const char* name) noexcept { set_name(construct_of(this), name); }
const char* IIfConditional::getName() const noexcept { return construct_of(this).name.c_str(); }

IConditionLayer* IIfConditional::setCondition(ITensor& condition) noexcept {
  Construct& conditional = construct_of(this);
  if (!conditional.boundaries_of(LayerType::kCONDITION).empty())
    return refuse_second(conditional, "a condition");
  constexpr LayerKind kKind{.type = LayerType::kCONDITION, .label = "Condition", .outputs = 0};
  return add_boundary<lower_nothing<IConditionLayer>>(conditional, kKind, {&condition});
}

IIfConditionalInputLayer* IIfConditional::addInput(ITensor& input) noexcept {
  return add_boundary<lower_conditional_input>(
      construct_of(this), {LayerType::kCONDITIONAL_INPUT, "ConditionalInput"}, {&input});
}

IIfConditionalOutputLayer* IIfConditional::addOutput(ITensor& ifTrue, ITensor& ifFalse) noexcept {
  return add_boundary<lower_conditional>(construct_of(this),
                                         {LayerType::kCONDITIONAL_OUTPUT, "ConditionalOutput"},
                                         {&ifTrue, &ifFalse});
}

}  // namespace nvinfer1
