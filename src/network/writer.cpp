// The field numbers are those of onnx.proto.
#include "network/writer.h"

#include <protozero/pbf_writer.hpp>

#include "engine/source.h"
#include "onnx/wire.h"

namespace burnish::network {
namespace {

constexpr std::string_view kOwnDomain = "burnish";

class Message {
 public:
  Message& add(uint32_t tag, std::string_view bytes) {
    protozero::pbf_writer(bytes_).add_bytes(tag, bytes.data(), bytes.size());
    return *this;
  }
  Message& add(uint32_t tag, const Message& inner) { return add(tag, inner.bytes_); }
  Message& add(uint32_t tag, int64_t number) {
    protozero::pbf_writer(bytes_).add_int64(tag, number);
    return *this;
  }
  Message& add_real(uint32_t tag, float number) {
    protozero::pbf_writer(bytes_).add_float(tag, number);
    return *this;
  }

  /// Appends the fields of `original`. `replace` is offered each that holds bytes, and returns
  /// whether it has dealt with it.
  Message& copy(std::string_view original,
                const std::function<bool(uint32_t tag, std::string_view bytes)>& replace) {
    protozero::pbf_reader reader(original.data(), original.size());
    while (reader.length() > 0) {
      const char* const start = reader.data().data();
      reader.next();
      if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
        const uint32_t tag = reader.tag();
        const protozero::data_view view = reader.get_view();
        if (replace(tag, {view.data(), view.size()})) continue;
      } else {
        reader.skip();
      }
      bytes_.append(start, reader.data().data());
    }
    return *this;
  }

  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

Message opset_import(std::string_view domain, int64_t version) {
  return Message().add(1, domain).add(2, version);
}

Message value_info(std::string_view name, const Declaration& declared) {
  Message tensor;
  tensor.add(1, static_cast<int64_t>(declared.type));
  if (declared.shape) {
    Message shape;
    for (size_t axis = 0; axis < declared.shape->size(); ++axis) {
      Message dimension;
      if (const int64_t size = (*declared.shape)[axis]; size >= 0) {
        dimension.add(1, size);
      } else if (axis < declared.axis_names.size() && !declared.axis_names[axis].empty()) {
        dimension.add(2, declared.axis_names[axis]);
      }
      shape.add(1, dimension);
    }
    tensor.add(2, shape);
  }
  return Message().add(1, name).add(2, Message().add(1, tensor));
}

class Writer {
 public:
  Writer(const Contents& contents, WeightStore* store, bool is_fragment)
      : contents_(contents), store_(store), is_fragment_(is_fragment) {
    if (!is_fragment) taken_ = contents.tensor_names;
    if (contents.base) {
      for (const auto& [domain, version] : contents.base->parsed.opsets)
        opsets_[std::string(domain)] = version;
    }
    opsets_[""] = contents.opset();
  }

  std::string model() {
    for (const NodeEntry& entry : contents_.nodes) {
      if (!contents_.base) opsets_[""] = std::max(opsets_[""], entry.node.since);
    }
    Message main = nodes_of(GraphId::main);
    for (size_t i = 0; i < contents_.tensors.size(); ++i) {
      const auto id = static_cast<TensorId>(i);
      add_initializer(main, id);
      if (const auto* input = std::get_if<Declaration>(&contents_.at(id).source))
        main.add(11, value_info(name_of(id), *input));
    }
    for (const auto& [id, declared] : contents_.outputs)
      main.add(12, value_info(name_of(id), declared));
    return around(main);
  }

  std::string fragment(const NodeEntry& entry) {
    opsets_[""] = std::max(opsets_[""], entry.node.since);
    Message graph;
    graph.add(1, node(entry));
    for (const TensorId id : entry.outputs) {
      if (id != TensorId::none) graph.add(12, Message().add(1, name_of(id)));
    }
    return around(graph);
  }

  std::string fragment(TensorId constant) {
    Message graph;
    add_initializer(graph, constant);
    return around(graph.add(12, Message().add(1, name_of(constant))));
  }

 private:
  using Rename = std::function<std::string(std::string_view)>;

  std::string name_of(TensorId id) const {
    if (id == TensorId::none) return {};
    return is_fragment_ ? fragment_name(id) : contents_.at(id).name;
  }

  std::string around(const Message& graph) {
    constexpr int64_t kOpsetOfFloat4 = 23;
    Message model;
    model.add(1, int64_t{opsets_[""] < kOpsetOfFloat4 ? 10 : 11}).add(2, "burnish").add(7, graph);
    for (const auto& [domain, version] : opsets_) model.add(8, opset_import(domain, version));
    for (const Message& function : functions_) model.add(25, function);
    if (!contents_.base || is_fragment_) return model.take();
    const Rename same = [](std::string_view name) { return std::string(name); };
    for (onnx::Fields field(contents_.base->read->source.model.view()); field.next();) {
      constexpr uint32_t kMetadata = 14;
      if (field.tag() == kMetadata) {
        model.add(kMetadata, field.bytes());
      } else if (field.tag() == 25) {
        Message function;
        model.add(25, function.copy(field.bytes(), [&](uint32_t tag, std::string_view bytes) {
          if (tag == 7) function.add(tag, copied_node(bytes, same));
          if (tag == 11) function.add(tag, copied_attribute(bytes, same));
          return tag == 7 || tag == 11;
        }));
      }
    }
    return model.take();
  }

  Message nodes_of(GraphId id) {
    Message graph;
    for (const size_t position : contents_.at(id).nodes)
      graph.add(1, node(contents_.nodes[position]));
    return graph.add(2, text("graph{}", static_cast<int>(id)));
  }

  Message body(GraphId id) {
    Message graph = nodes_of(id);
    for (const TensorId each : contents_.at(id).parameters) {
      // Runtimes infer the others from the node's inputs, but not a loop's counter and condition.
      const TensorId like = std::get<Parameter>(contents_.at(each).source).like;
      const auto* fixed = std::get_if<Weights>(&contents_.at(like).source);
      graph.add(11, fixed != nullptr ? value_info(name_of(each), {{}, fixed->type, fixed->dims})
                                     : Message().add(1, name_of(each)));
    }
    for (const TensorId each : contents_.at(id).results)
      graph.add(12, Message().add(1, name_of(each)));
    return graph;
  }

  void add_data(Message& tensor, const Bytes& bytes, bool borrowed) {
    if (store_ == nullptr || bytes.size() <= kSmallBytes) {
      tensor.add(9, bytes.view()).add(14, int64_t{0});
      return;
    }
    const onnx::ExternalRange range = store_->add(bytes, borrowed);
    tensor.add(13, Message().add(1, "location").add(2, range.location))
        .add(13, Message().add(1, "offset").add(2, std::to_string(range.offset)))
        .add(13, Message().add(1, "length").add(2, std::to_string(range.length)))
        .add(14, int64_t{1});
  }

  Message tensor(TensorId id) {
    const auto& weights = std::get<Weights>(contents_.at(id).source);
    Message message;
    for (const int64_t size : weights.dims) message.add(1, size);
    message.add(2, static_cast<int64_t>(weights.type)).add(8, name_of(id));
    add_data(message, weights.bytes, weights.borrowed);
    return message;
  }

  void add_initializer(Message& graph, TensorId id) {
    const auto& source = contents_.at(id).source;
    if (std::holds_alternative<Weights>(source)) graph.add(5, tensor(id));
    if (const auto* original = std::get_if<onnx::TensorProto>(&source)) {
      const Rename rename = [&](std::string_view) { return name_of(id); };
      graph.add(original->sparse ? 15 : 5, copied_tensor(*original, rename));
    }
  }

  Message attribute(const std::string& name, const Network::Attribute& value) {
    Message message;
    message.add(1, name);
    const auto kind = [&](int64_t number) -> Message& { return message.add(20, number); };
    std::visit(
        [&]<class T>(const T& each) {
          if constexpr (std::is_same_v<T, float>) kind(1).add_real(2, each);
          if constexpr (std::is_same_v<T, int64_t>) kind(2).add(3, each);
          if constexpr (std::is_same_v<T, std::string>) kind(3).add(4, each);
          if constexpr (std::is_same_v<T, TensorId>) kind(4).add(5, tensor(each));
          if constexpr (std::is_same_v<T, GraphId>) kind(5).add(6, body(each));
          if constexpr (std::is_same_v<T, std::vector<float>>) {
            kind(6);
            for (const float item : each) message.add_real(7, item);
          }
          if constexpr (std::is_same_v<T, Dims>) {
            kind(7);
            for (const int64_t item : each) message.add(8, item);
          }
          if constexpr (std::is_same_v<T, std::vector<std::string>>) {
            kind(8);
            for (const std::string& item : each) message.add(9, item);
          }
        },
        value);
    return message;
  }

  Message node(const NodeEntry& entry) {
    const Network::Node& given = entry.node;
    Message message;
    for (const TensorId id : given.inputs) message.add(1, name_of(id));
    for (const TensorId id : entry.outputs) message.add(2, name_of(id));
    message.add(3, given.name);
    if (entry.original) return complete_copy(entry, std::move(message));
    opsets_.try_emplace(given.domain, 1);
    message.add(4, given.op_type).add(7, given.domain);
    for (const auto& [name, value] : given.attributes) message.add(5, attribute(name, value));
    return given.since > opsets_[""] ? as_function(entry, message) : message;
  }

  // Within the function, tensors keep the names that they have outside it.
  Message as_function(const NodeEntry& entry, const Message& inner) {
    const std::string name =
        text("Call{}{}", static_cast<int>(entry.outputs.at(0)), entry.node.op_type);
    Message& function = functions_.emplace_back();
    Message call;
    for (const TensorId id : std::set(entry.node.inputs.begin(), entry.node.inputs.end())) {
      if (id == TensorId::none) continue;
      function.add(4, name_of(id));
      call.add(1, name_of(id));
    }
    for (const TensorId id : entry.outputs) {
      function.add(5, name_of(id));
      call.add(2, name_of(id));
    }
    function.add(1, name).add(10, kOwnDomain).add(7, inner);
    function.add(9, opset_import("", entry.node.since));
    opsets_.try_emplace(std::string(kOwnDomain), 1);
    return call.add(3, entry.node.name).add(4, name).add(7, kOwnDomain);
  }

  // Copies of the base's messages.

  Message complete_copy(const NodeEntry& entry, Message message) {
    const Rename rename = [&](std::string_view name) {
      if (const auto outer = entry.captured.find(name); outer != entry.captured.end())
        return name_of(outer->second);
      if (name.empty() || is_fragment_) return std::string(name);
      const auto [inner, is_new] = inner_names_.try_emplace(name);
      if (is_new) inner->second = taken_.take(std::string(name));
      return inner->second;
    };
    return message.copy(contents_.base->node_messages[*entry.original],
                        [&](uint32_t tag, std::string_view bytes) {
                          if (tag == 5) message.add(tag, copied_attribute(bytes, rename));
                          return tag <= 3 || tag == 5;
                        });
  }

  Message copied_node(std::string_view original, const Rename& rename) {
    Message message;
    return message.copy(original, [&](uint32_t tag, std::string_view bytes) {
      if (tag <= 2) message.add(tag, rename(bytes));
      if (tag == 5) message.add(tag, copied_attribute(bytes, rename));
      return tag <= 2 || tag == 5;
    });
  }

  Message copied_attribute(std::string_view original, const Rename& rename) {
    Message message;
    return message.copy(original, [&](uint32_t tag, std::string_view bytes) {
      if (tag == 5 || tag == 22) message.add(tag, copied_tensor({{}, bytes, tag == 22}, nullptr));
      if (tag == 6) message.add(tag, copied_graph(bytes, rename));
      return tag == 5 || tag == 22 || tag == 6;
    });
  }

  // What it says of its inner tensors' shapes is left out, since an input's may have changed.
  Message copied_graph(std::string_view original, const Rename& rename) {
    Message graph;
    return graph.copy(original, [&](uint32_t tag, std::string_view bytes) {
      if (tag == 1) {
        graph.add(tag, copied_node(bytes, rename));
      } else if (tag == 5 || tag == 15) {
        graph.add(tag, copied_tensor({{}, bytes, tag == 15}, rename));
      } else if (tag == 11 || tag == 12) {
        Message info;
        graph.add(tag, info.copy(bytes, [&](uint32_t field, std::string_view name) {
          if (field == 1) info.add(field, rename(name));
          return field == 1;
        }));
      }
      return tag != 2;
    });
  }

  Message copied_tensor(const onnx::TensorProto& original, const Rename& rename) {
    const EngineSource& source = contents_.base->read->source;
    Message message;
    std::optional<Bytes> data;
    message.copy(original.message, [&](uint32_t tag, std::string_view bytes) {
      if (original.sparse) {
        if (tag <= 2) message.add(tag, copied_tensor({{}, bytes}, tag == 1 ? rename : nullptr));
        return tag <= 2;
      }
      if (tag == 8) message.add(tag, rename ? rename(bytes) : bytes);
      if (tag == 9) data = source.model.share(bytes);
      return tag == 8 || tag == 9 || tag == 13;
    });
    if (original.sparse) return message;
    if (const auto range = onnx::external_range(original)) data = model_of(source).external(*range);
    if (data) add_data(message, *data, false);
    return message;
  }

  const Contents& contents_;
  WeightStore* store_;
  bool is_fragment_;
  std::map<std::string, int64_t> opsets_;
  std::vector<Message> functions_;
  UniqueNames taken_;
  std::map<std::string_view, std::string> inner_names_;
};

}  // namespace

onnx::ExternalRange WeightStore::add(const Bytes& bytes, bool borrowed) {
  // Ranges that touch would be taken for one part.
  constexpr size_t kAlignment = 64;
  const size_t offset = parts_.empty() ? 0 : align_up(end_ + 1, kAlignment);
  parts_[offset] = borrowed && copies_borrowed_ ? Bytes(std::string(bytes.view())) : bytes;
  end_ = offset + bytes.size();
  return {location_, offset, bytes.size()};
}

std::string write_model(const Contents& contents, WeightStore* store) {
  return onnx::parse_checked([&] { return Writer(contents, store, false).model(); });
}

std::string fragment_name(TensorId tensor) { return text("\x01{}", static_cast<int>(tensor)); }

std::string write_fragment(const Contents& contents, const NodeEntry& node, WeightStore& store) {
  return onnx::parse_checked([&] { return Writer(contents, &store, true).fragment(node); });
}

std::string write_fragment(const Contents& contents, TensorId constant, WeightStore& store) {
  return onnx::parse_checked([&] { return Writer(contents, &store, true).fragment(constant); });
}

}  // namespace burnish::network
