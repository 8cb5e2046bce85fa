#include "nvinfer/plugins/fields.h"

#include <algorithm>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <utility>

#include "nvinfer/dims32.h"

namespace burnish::compat {
namespace {

using FieldType = nv::PluginFieldType;
using Integers = std::vector<int64_t>;

/// In an engine file, these follow one another for each field. The data is left out if it is null.
enum FieldTag : uint8_t { kFieldName = 1, kFieldType, kFieldData, kFieldLength };

bool holds_integers(FieldType type) {
  using enum nv::PluginFieldType;
  return type == kINT8 || type == kINT16 || type == kINT32 || type == kINT64;
}

bool holds_floats(FieldType type) {
  return type == FieldType::kFLOAT32 || type == FieldType::kFLOAT64;
}

bool holds_shapes(const nv::PluginField& field) {
  return field.type == FieldType::kDIMS && field.data != nullptr;
}

template <class T>
std::vector<T> elements_of(const void* data, size_t count) {
  std::vector<T> all(count);
  if (count > 0) std::memcpy(all.data(), data, count * sizeof(T));
  return all;
}

template <class To, class From>
std::vector<To> converted(const std::vector<From>& all) {
  return {all.begin(), all.end()};
}

template <class T>
void add_elements(FieldList& list, const std::string& name, FieldType type,
                  const std::vector<T>& all) {
  const T none{};
  list.add({name.c_str(), all.empty() ? &none : all.data(), type, static_cast<int>(all.size())});
}

template <class T>
void add_integers(FieldList& list, const std::string& name, FieldType type, const Integers& all) {
  for (const int64_t value : all) {
    if (std::in_range<T>(value)) continue;
    throw Error("its attribute '" + name + "' is " + std::to_string(value) +
                    ", which does not fit the plugin's field",
                "declare the field as kINT64");
  }
  add_elements(list, name, type, converted<T>(all));
}

// TensorRT would hand over the bits of one kind of number as the other.
template <class T>
void require_kind(const std::string& name, const std::vector<T>& all, bool declared_otherwise) {
  if (!declared_otherwise || std::ranges::count(all, T{}) == std::ssize(all)) return;
  const bool floats = std::is_floating_point_v<T>;
  throw Error("its attribute '" + name + "' is " + (floats ? "floats" : "integers") +
                  ", but the plugin's field is " + (floats ? "integers" : "floats"),
              "correct the node, or the type in the creator's getFieldNames");
}

void add_attribute(FieldList& list, const std::string& name, const Integers& all, FieldType type) {
  require_kind(name, all, holds_floats(type));
  switch (type) {
    case FieldType::kINT8: return add_integers<int8_t>(list, name, type, all);
    case FieldType::kINT16: return add_integers<int16_t>(list, name, type, all);
    case FieldType::kINT64:
    case FieldType::kFLOAT64: return add_elements(list, name, type, all);
    case FieldType::kFLOAT32: return add_integers<int32_t>(list, name, type, all);
    case FieldType::kDIMS: return add_elements(list, name, type, std::vector{to_dims(all)});
    default: return add_integers<int32_t>(list, name, FieldType::kINT32, all);
  }
}

void add_attribute(FieldList& list, const std::string& name, const std::vector<float>& all,
                   FieldType type) {
  require_kind(name, all, holds_integers(type));
  if (holds_integers(type)) return add_attribute(list, name, Integers(all.size()), type);
  if (type == FieldType::kFLOAT64) return add_elements(list, name, type, converted<double>(all));
  add_elements(list, name, FieldType::kFLOAT32, all);
}

void add_attribute(FieldList& list, const std::string& name, const std::string& words,
                   FieldType type) {
  list.add({name.c_str(), words.data(), type == FieldType::kUNKNOWN ? type : FieldType::kCHAR,
            static_cast<int>(words.size())});
}

void add_attribute(FieldList& list, const std::string& name, const std::vector<std::string>& all,
                   FieldType type) {
  std::string together;
  for (const std::string& words : all) together.append(words.c_str(), words.size() + 1);
  add_attribute(list, name, together, type);
}

void add_attribute(FieldList& list, const std::string& name, const OpAttribute::Array& array,
                   FieldType type) {
  const char* data = array.bytes.data();
  const size_t count = array.bytes.size() / size_of(array.type);
  const auto as_it_is = [&](FieldType own) {
    const size_t length = own == FieldType::kUNKNOWN ? array.bytes.size() : count;
    list.add({name.c_str(), data, own, static_cast<int>(length)});
  };
  switch (array.type) {
    case DataType::f32: return add_attribute(list, name, elements_of<float>(data, count), type);
    case DataType::i32:
      return add_attribute(list, name, converted<int64_t>(elements_of<int32_t>(data, count)), type);
    case DataType::i64: return add_attribute(list, name, elements_of<int64_t>(data, count), type);
    case DataType::f64:
      if (type != FieldType::kFLOAT32) return as_it_is(FieldType::kFLOAT64);
      return add_attribute(list, name, converted<float>(elements_of<double>(data, count)), type);
    case DataType::f16: return as_it_is(FieldType::kFLOAT16);
    case DataType::bf16: return as_it_is(FieldType::kBF16);
    case DataType::f8e4m3: return as_it_is(FieldType::kFP8);
    case DataType::i8: return as_it_is(FieldType::kINT8);
    case DataType::i16: return as_it_is(FieldType::kINT16);
    default: return as_it_is(FieldType::kUNKNOWN);
  }
}

}  // namespace

size_t field_bytes(FieldType type, int64_t length) {
  if (length < 0) throw Error("a plugin's field has the length " + std::to_string(length));
  const auto count = static_cast<size_t>(length);
  using enum nv::PluginFieldType;
  switch (type) {
    case kINT4:
    case kFP4: return (count + 1) / 2;
    case kINT8:
    case kCHAR:
    case kFP8:
    case kUNKNOWN: return count;
    case kFLOAT16:
    case kBF16:
    case kINT16: return count * 2;
    case kFLOAT32:
    case kINT32: return count * 4;
    case kFLOAT64:
    case kINT64: return count * 8;
    case kDIMS: return count * sizeof(nv::Dims);
  }
  throw Error("a plugin's field has an unknown type");
}

std::span<const nv::PluginField> fields_of(const nv::PluginFieldCollection* collection) {
  if (collection == nullptr || collection->fields == nullptr || collection->nbFields < 0) return {};
  return {collection->fields, static_cast<size_t>(collection->nbFields)};
}

FieldList::FieldList(const nv::PluginFieldCollection* copied) {
  for (const nv::PluginField& field : fields_of(copied)) add(field);
}

void FieldList::add(const nv::PluginField& field) {
  const auto keep = [&](const void* data, size_t bytes) -> void* {
    auto& block = blocks_.emplace_back((bytes / sizeof(std::max_align_t)) + 1);
    std::memset(block.data(), 0, block.size() * sizeof(std::max_align_t));
    return std::memcpy(block.data(), data, bytes);
  };
  const std::string name = checked_name(field.name);
  fields_.emplace_back(
      static_cast<const char*>(keep(name.data(), name.size())),
      field.data != nullptr ? keep(field.data, field_bytes(field.type, field.length)) : nullptr,
      field.type, field.length);
  collection_ = {static_cast<int32_t>(fields_.size()), fields_.data()};
}

FieldList FieldList::from_node(const OpNode& node, const nv::PluginFieldCollection* declared) {
  FieldList list;
  std::vector<bool> taken(node.attributes.size());
  for (const nv::PluginField& field : fields_of(declared)) {
    const auto found =
        std::ranges::find(node.attributes, checked_name(field.name), &OpAttribute::name);
    if (found == node.attributes.end()) continue;
    taken[found - node.attributes.begin()] = true;
    std::visit([&](const auto& value) { add_attribute(list, found->name, value, field.type); },
               found->value);
  }
  for (size_t i = 0; i < taken.size(); ++i) {
    if (taken[i]) continue;
    node.warn(node.identity + " has no field '" + node.attributes[i].name +
              "', so that attribute has no effect");
  }
  return list;
}

FieldList FieldList::declared_by(const nv::IPluginCreatorInterface& creator,
                                 const nv::PluginFieldCollection* declared) {
  FieldList list;
  for (nv::PluginField field : fields_of(declared)) {
    if (field.name == nullptr) field.name = "";
    if (creator.hasDims32() && holds_shapes(field)) {
      const auto narrow = elements_of<nv::Dims32>(field.data, std::max(field.length, 0));
      add_elements(list, field.name, field.type, converted<nv::Dims>(narrow));
    } else {
      list.add(field);
    }
  }
  return list;
}

void FieldList::lay_out_for(const nv::IPluginCreatorInterface& creator) {
  for (const nv::PluginField& field : fields_) {
    if (!creator.hasDims32() || !holds_shapes(field)) continue;
    auto* place = static_cast<nv::Dims32*>(const_cast<void*>(field.data));
    for (const nv::Dims& shape : elements_of<nv::Dims>(field.data, field.length))
      *place++ = narrowed(shape);
  }
}

std::string FieldList::serialize() const {
  std::string saved;
  protozero::pbf_writer out(saved);
  for (const nv::PluginField& field : fields_) {
    out.add_string(kFieldName, field.name);
    out.add_int32(kFieldType, static_cast<int32_t>(field.type));
    if (field.data != nullptr) {
      out.add_bytes(kFieldData, static_cast<const char*>(field.data),
                    field_bytes(field.type, field.length));
    }
    out.add_int32(kFieldLength, field.length);
  }
  return saved;
}

FieldList FieldList::deserialize(std::string_view saved) {
  FieldList list;
  try {
    for (protozero::pbf_reader in(saved.data(), saved.size()); in.next();) {
      const auto expect = [&](FieldTag tag, protozero::pbf_wire_type wire) {
        if (in.tag() != tag || in.wire_type() != wire) throw protozero::exception();
      };
      using enum protozero::pbf_wire_type;
      expect(kFieldName, length_delimited);
      const std::string name = in.get_string();
      in.next();
      expect(kFieldType, varint);
      const auto type = static_cast<FieldType>(in.get_int32());
      protozero::data_view data;
      if (in.next() && in.tag() == kFieldData) {
        expect(kFieldData, length_delimited);
        data = in.get_view();
        in.next();
      }
      expect(kFieldLength, varint);
      const int32_t length = in.get_int32();
      if (data.data() != nullptr && data.size() != field_bytes(type, length))
        throw protozero::exception();
      list.add({name.c_str(), data.data(), type, length});
    }
  } catch (const protozero::exception&) {
    throw Error("the saved fields of its plugin are damaged", "build the engine again");
  }
  return list;
}

OpAttribute attribute_of(const nv::PluginField& field) {
  const std::string name = checked_name(field.name);
  if (field.data == nullptr) throw Error("the field '" + name + "' has no data");
  // Programs leave the length of a single number at its default.
  const auto count = static_cast<size_t>(std::max(field.length, 1));
  const auto integers = [&]<class T>(T /*like*/) {
    return OpAttribute{name, converted<int64_t>(elements_of<T>(field.data, count))};
  };
  switch (field.type) {
    case FieldType::kINT8: return integers(int8_t{});
    case FieldType::kINT16: return integers(int16_t{});
    case FieldType::kINT32: return integers(int32_t{});
    case FieldType::kINT64: return integers(int64_t{});
    case FieldType::kFLOAT32: return {name, elements_of<float>(field.data, count)};
    case FieldType::kFLOAT64:
      return {name, converted<float>(elements_of<double>(field.data, count))};
    case FieldType::kCHAR: {
      const auto* words = static_cast<const char*>(field.data);
      return {name, std::string(words, field.length > 0 ? strnlen(words, count) : strlen(words))};
    }
    default:
      throw Error("the field '" + name + "' is not integers, 32-bit or 64-bit floats, or text",
                  "give it one of those types");
  }
}

}  // namespace burnish::compat
