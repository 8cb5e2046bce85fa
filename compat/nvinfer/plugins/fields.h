// Plugins' fields: from a node's attributes, and in an engine file.
#pragma once

#include "burnish/custom_op.h"
#include "nvinfer/common.h"

namespace burnish::compat {

/// Throws an Error for a length or a type that makes no sense.
BURNISH_API size_t field_bytes(nv::PluginFieldType type, int64_t length);
/// A null collection has none.
BURNISH_API std::span<const nv::PluginField> fields_of(const nv::PluginFieldCollection* collection);

/// Fields that own their names and data. The data is aligned for any type, and followed by zeros.
class BURNISH_API FieldList {
 public:
  FieldList() = default;
  explicit FieldList(const nv::PluginFieldCollection* copied);
  FieldList(FieldList&&) = default;
  FieldList& operator=(FieldList&&) = default;

  /// Those of the node's attributes that are `declared`, in the types that they are declared as.
  static FieldList from_node(const OpNode& node, const nv::PluginFieldCollection* declared);
  static FieldList deserialize(std::string_view saved);
  std::string serialize() const;

  /// What the creator lists in `getFieldNames`.
  static FieldList declared_by(const nv::IPluginCreatorInterface& creator,
                               const nv::PluginFieldCollection* declared);
  /// Gives shapes the creator's kind of Dims. After that, only the creator may read them.
  void lay_out_for(const nv::IPluginCreatorInterface& creator);

  /// A field with null data only declares its name.
  void add(const nv::PluginField& field);
  const nv::PluginFieldCollection* get() const { return &collection_; }

 private:
  std::vector<std::vector<std::max_align_t>> blocks_;
  std::vector<nv::PluginField> fields_;
  nv::PluginFieldCollection collection_;
};

/// The other way: what a built-in plugin's node is given. Throws an Error for a type that none has.
OpAttribute attribute_of(const nv::PluginField& field);

}  // namespace burnish::compat
