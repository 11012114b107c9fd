#include <shardkeep/checkpointer.hpp>
#include <shardkeep/formats.hpp>

#include "base/secrets.hpp"
#include "catalog/new_run.hpp"
#include "comm/comm.hpp"
#include "formats/detect.hpp"
#include "formats/pbg.hpp"
#include "formats/safetensors.hpp"
#include "layout/replica_copies.hpp"

namespace shardkeep {
namespace {

Incoming read_safetensors(const fs::path& path) {
  const auto source = open_safetensors(path);
  Incoming incoming{.provenance = source->info().provenance};
  incoming.provenance.kept = without_secrets(incoming.provenance.kept);
  if (const auto& values = source->info().values; !values.empty())
    incoming.hints = values.at("model");
  for (int index = 0; const TensorInfo& tensor : source->info().tensors) {
    incoming.tensors.push_back(
        {tensor.key, tensor.dtype, tensor.shape,
         [source, index, start = tensor.offset_bytes](std::int64_t offset, auto out) {
           source->open(index).read(start + offset, out);
         }});
    ++index;
  }
  return incoming;
}

Incoming read_source(const fs::path& source) {
  const Format format = detect_format(source);
  if (format != Format::safetensors && format != Format::pbg) {
    fail_at(source, ErrorKind::unsupported,
            "it needs PyTorch's own readers; use `shardkeep import`");
  }
  Incoming incoming =
      format == Format::pbg ? read_pbg(source) : read_safetensors(*find_safetensors(source));
  if (incoming.tensors.empty()) fail_at(source, ErrorKind::mismatch, "it has no tensors");
  return incoming;
}

/// Each rank takes an equal run of each tensor's elements.
State state_of(const Incoming& incoming, const Comm& comm, const Progress& progress) {
  std::map<std::string, std::vector<const Incoming::Tensor*>> components;
  std::int64_t total = 0;
  for (const auto& tensor : incoming.tensors) {
    components[tensor.key.component].push_back(&tensor);
    total += volume(tensor.shape) * element_bytes(tensor.dtype) / comm.size();
  }
  const auto count = [total, progress,
                      done = std::make_shared<std::int64_t>()](std::int64_t bytes) {
    if (progress) progress(std::min(*done += bytes, total), total);
  };
  State state;
  for (const auto& [name, tensors] : components) {
    state.add(name, [&comm, &incoming, count, tensors](Entries& entries) {
      for (const auto& [hint, value] : incoming.hints) entries.value(Slot{.name = hint}, value, {});
      for (const Incoming::Tensor* tensor : tensors) {
        const auto elements = volume(tensor->shape);
        const auto cut = [&](int rank) { return even_start(elements, comm.size(), rank); };
        const auto start = cut(comm.rank()) * element_bytes(tensor->dtype);
        entries.tensor({tensor->key.name, flat(tensor->shape, cut(comm.rank())), tensor->own_name},
                       streamed_tensor(tensor->dtype, {cut(comm.rank() + 1) - cut(comm.rank())},
                                       [=](std::int64_t offset, std::span<std::byte> out) {
                                         tensor->read(start + offset, out);
                                         count(std::ssize(out));
                                       }));
      }
    });
  }
  return state;
}

}  // namespace

Format detect_format(const std::filesystem::path& source) {
  return at_site({.path = source}, [&] {
    if (!fs::exists(source)) fail(ErrorKind::absent, "there is no such file or folder");
    if (fs::exists(source / pbg::version_file)) return Format::pbg;
    if (fs::exists(source / ".metadata")) return Format::dcp;
    if (find_safetensors(source)) return Format::safetensors;
    if (is_torch_source(source)) return Format::torch;
    const std::string start = fs::is_directory(source) ? "" : first_bytes_of(source);
    fail(ErrorKind::mismatch,
         "it is not safetensors, a torch.save file, or a folder of DCP (with .metadata) or "
         "PyTorch-BigGraph{}",
         start.starts_with("version https") ? "; it is a Git LFS pointer, so fetch the real file"
                                            : "");
  });
}

std::map<std::string, int> preview_import(const std::filesystem::path& source) {
  return at_site({}, [&] {
    std::map<std::string, int> counts;
    for (const auto& tensor : read_source(source).tensors) ++counts[tensor.key.component];
    return counts;
  });
}

Version import_version(MPI_Comm comm, const std::filesystem::path& source,
                       const std::filesystem::path& run, const Progress& progress) {
  Options options;
  Comm ranks(comm, options.transfer.timeout_seconds);
  Incoming incoming;
  ranks.run_phase("import", [&] { incoming = read_source(source); });
  options.config = incoming.config;
  options.metadata = {[&] { return incoming.attributes; }};
  options.provenance = incoming.provenance;
  options.save_without_restore = true;
  options.log.level = LogLevel::warning;
  Checkpointer ckpt(comm, run, std::move(options));
  ranks.on_root("import", [&] { require_untrained(run); });
  for (std::int64_t line = 0; const Json& stats : incoming.stats) ckpt.log(line++, stats);
  const Notes notes{.extra = {{incoming.provenance.imported_from, incoming.provenance.kept}}};
  const Version version = ckpt.save(state_of(incoming, ranks, progress), incoming.step, {}, notes);
  ckpt.close();
  return version;
}

bool export_needs_python(const Contents& version, const std::filesystem::path& destination,
                         const Export& options) {
  return at_site({}, [&] {
    if (options.format != Format::safetensors) return options.format != Format::pbg;
    const VersionInfo& info = version.info();
    const auto has = [&](const std::string& component) {
      return std::ranges::any_of(
          info.tensors, [&](const TensorInfo& one) { return one.key.component == component; });
    };
    if (!has(options.component)) return options.component == "model" && has(".dcp");
    return (!options.unchecked || !noted(info, options.component, "adapter").empty()) &&
           has_config_beside(version, destination, options);
  });
}

void export_version(const Run& run, const std::string& selector,
                    const std::filesystem::path& destination, const Export& options,
                    const Progress& progress) {
  at_site({}, [&] {
    if ((options.format != Format::safetensors && options.format != Format::pbg) ||
        options.max_shard_bytes < 0 || options.partitions < 0) {
      fail(ErrorKind::misuse,
           "this exports safetensors and pbg, and max_shard_bytes and partitions must not be "
           "negative");
    }
    const Contents version = run.open(selector);
    if (!options.lowest_rank)
      require_equal_replicas(version.info(),
                             options.format == Format::pbg ? "" : options.component);
    if (options.format == Format::pbg) {
      write_pbg(version, run.stats(selector), destination, options, progress);
      return;
    }
    if (export_needs_python(version, destination, options)) {
      fail_at(destination, ErrorKind::unsupported,
              "only `shardkeep export` can check weights against a config, make an adapter, or "
              "find the weights at the top level of a DCP state; `unchecked` skips the check");
    }
    const auto tensors = outgoing_tensors(version, options.component);
    const FolderFiles files = is_folder_export(destination, options)
                                  ? files_to_export(version, destination, options).files
                                  : FolderFiles();
    write_safetensors(version.info(), tensors, files, destination, options, progress);
  });
}

}  // namespace shardkeep
