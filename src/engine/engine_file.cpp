#include "engine/engine_file.h"

#include <charconv>

#include "burnish/interop.h"
#include "engine/foreign_files.h"
#include "engine/source.h"
#include "support/error.h"
#include "support/record.h"

namespace burnish {
namespace {

constexpr std::string_view kMagic{"BURNISH\0", 8};
constexpr int64_t kFormatVersion = 1;
constexpr size_t kSectionAlignment = 64;

struct Section {
  std::string_view kind;
  std::string name;
  std::string_view contents;
};

std::vector<Section> read_sections(std::string_view file) {
  if (!file.starts_with(kMagic)) refuse_foreign_engine(file);
  RecordReader header(file.substr(kMagic.size()));
  const int64_t format = header.integer();
  const int64_t features = header.integer();
  if (format != kFormatVersion || features != 0) {
    throw Error(
        text("it has format {}.{}, and this release reads {}.0", format, features, kFormatVersion),
        "upgrade burnish, or build the engine again");
  }
  const auto table_checksum = static_cast<uint64_t>(header.integer());
  const std::string_view table = header.string();
  if (checksum(table) != table_checksum) throw Error("its table of sections is damaged");

  std::vector<Section> sections;
  size_t end = table.end() - file.begin();
  for (RecordReader in(table); !in.done();) {
    Section& section = sections.emplace_back(Section{in.string(), std::string(in.string())});
    const auto size = static_cast<uint64_t>(in.integer());
    const size_t start = align_up(end, kSectionAlignment);
    if (start > file.size() || size > file.size() - start) throw Error("it is cut short");
    section.contents = file.substr(start, size);
    if (checksum(section.contents) != static_cast<uint64_t>(in.integer())) {
      throw Error(text("its {} section is damaged", section.kind));
    }
    end = start + size;
  }
  return sections;
}

void add_external_part(ExternalParts& parts, std::string_view name, Bytes contents) {
  size_t offset = 0;
  const auto [end, error] = std::from_chars(name.begin(), name.end(), offset);
  if (error != std::errc() || end == name.end()) throw Error("it has external data with no offset");
  parts[std::string(end + 1, name.end())][offset] = std::move(contents);
}

/// Gives `write` the pieces of the file, in order.
void lay_out(const EngineFile& engine,
             const std::function<void(std::span<const std::string_view>)>& write) {
  const std::string options = serialize_options(engine.source.options);
  std::vector<Section> sections{{"options", "", options},
                                {"model", "", engine.source.model.view()}};
  for (const auto& [location, parts] : used_parts(engine.source.external, engine.source.model)) {
    for (const auto& [offset, bytes] : parts) {
      sections.push_back(
          offset == 0 ? Section{"external", location, bytes.view()}
                      : Section{"external_at", text("{}:{}", offset, location), bytes.view()});
    }
  }
  for (const std::string& plugin : engine.source.plugins)
    sections.push_back({"plugin", plugin, ""});
  for (const auto& [key, state] : engine.source.plugin_states)
    sections.push_back({"plugin_state", key, state});
  for (const auto& [target, plan] : engine.plans) {
    sections.push_back({"choices", target, plan.choices.view()});
    sections.push_back({"binaries", target, plan.binaries.view()});
    if (!plan.toolchain.empty()) sections.push_back({"toolchain", target, plan.toolchain});
  }
  RecordWriter table;
  for (const Section& section : sections) {
    table.string(section.kind);
    table.string(section.name);
    table.integer(std::ssize(section.contents));
    table.integer(static_cast<int64_t>(checksum_and_release(section.contents)));
  }
  RecordWriter header;
  header.integer(kFormatVersion);
  header.integer(0);
  header.integer(static_cast<int64_t>(checksum(table.bytes())));
  header.string(table.bytes());

  const std::string zeros(kSectionAlignment, '\0');
  std::vector<std::string_view> parts{kMagic, header.bytes()};
  size_t end = kMagic.size() + header.bytes().size();
  for (const Section& section : sections) {
    const size_t start = align_up(end, kSectionAlignment);
    parts.push_back(std::string_view(zeros).substr(0, start - end));
    parts.push_back(section.contents);
    end = start + section.contents.size();
  }
  write(parts);
}

}  // namespace

size_t least_engine_size(std::span<const std::byte> start) {
  constexpr size_t kBeforeTable = kMagic.size() + (4 * sizeof(int64_t));
  const std::string_view file(reinterpret_cast<const char*>(start.data()), start.size());
  if (file.size() < kBeforeTable) return kBeforeTable;
  if (!file.starts_with(kMagic)) return file.size();
  RecordReader header(file.substr(kBeforeTable - (2 * sizeof(int64_t))));
  const auto table_checksum = static_cast<uint64_t>(header.integer());
  size_t end = kBeforeTable + static_cast<uint32_t>(header.integer());
  if (file.size() < end) return end;
  const std::string_view table = file.substr(kBeforeTable, end - kBeforeTable);
  if (checksum(table) != table_checksum) return file.size();
  for (RecordReader in(table); !in.done(); in.integer()) {
    in.string();
    in.string();
    end = align_up(end, kSectionAlignment) + static_cast<size_t>(in.integer());
  }
  return std::max(end, file.size());
}

void write_engine_file(const std::string& path, const EngineFile& engine) {
  check_spares(path, engine.source.origins);
  lay_out(engine, [&](std::span<const std::string_view> parts) { write_file(path, parts); });
}

std::vector<std::byte> serialize_engine_file(const EngineFile& engine) {
  std::vector<std::byte> file;
  lay_out(engine, [&](std::span<const std::string_view> parts) {
    size_t size = 0;
    for (const std::string_view part : parts) size += part.size();
    file.reserve(size);
    for (const std::string_view part : parts) {
      const auto bytes = std::as_bytes(std::span(part));
      file.insert(file.end(), bytes.begin(), bytes.end());
    }
  });
  return file;
}

EngineFile parse_engine_file(const Bytes& file) {
  try {
    EngineFile engine;
    for (const Section& section : read_sections(file.view())) {
      const std::string& name = section.name;
      const Bytes contents = file.share(section.contents);
      if (section.kind == "options") engine.source.options = parse_saved_options(section.contents);
      if (section.kind == "model") engine.source.model = contents;
      if (section.kind == "external") engine.source.external[name][0] = contents;
      if (section.kind == "external_at") add_external_part(engine.source.external, name, contents);
      if (section.kind == "plugin") engine.source.plugins.insert(name);
      if (section.kind == "plugin_state") engine.source.plugin_states[name] = section.contents;
      if (section.kind == "choices") engine.plans[name].choices = contents;
      if (section.kind == "binaries") engine.plans[name].binaries = contents;
      if (section.kind == "toolchain") engine.plans[name].toolchain = section.contents;
    }
    return engine;
  } catch (const Error& error) {
    throw Error(error.cause(),
                error.remedy().empty() ? "copy the engine again, or rebuild it" : error.remedy());
  }
}

}  // namespace burnish
