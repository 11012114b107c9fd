// The verbs import and export. What needs PyTorch goes to the Python package.
#include <fmt/format.h>

#include "mpi.hpp"
#include "output.hpp"
#include "package.hpp"
#include "progress.hpp"

namespace cli {
namespace {

sk::Format format_named(const std::string& name) {
  return std::map<std::string, sk::Format>{{"safetensors", sk::Format::safetensors},
                                           {"torch", sk::Format::torch},
                                           {"dcp", sk::Format::dcp},
                                           {"pbg", sk::Format::pbg}}
      .at(name);
}

sk::Format format_to_export(const Arguments& arguments) {
  if (!arguments.format.empty()) return format_named(arguments.format);
  const std::filesystem::path path = arguments.second;
  if (!path.has_filename() || path.extension() == ".safetensors" || is_directory(path) ||
      arguments.exporting.max_shard_bytes > 0 || !arguments.exporting.config_from.empty()) {
    return sk::Format::safetensors;
  }
  if (path.extension() == ".pt" || path.extension() == ".pth") return sk::Format::torch;
  throw sk::Error(sk::ErrorKind::misuse, "its name does not tell the format; pass --format",
                  {.path = arguments.second});
}

int preview(const Arguments& arguments) {
  sk::Json rows = sk::Json::array();
  for (const auto& [component, count] : sk::preview_import(arguments.address)) {
    const std::string from = sk::count_text(count, "tensor");
    rows.push_back({{"from", from}, {"to", component}, {"note", ""}});
    if (!arguments.json) fmt::println("{} -> {}", from, sk::printable(component));
  }
  if (arguments.json) print_json({{"mapping", rows}});
  return exit_fine;
}

int export_with_python(const Arguments& arguments, const sk::Export& options) {
  const bool is_safetensors = options.format == sk::Format::safetensors;
  const char* pytorchs = options.format == sk::Format::dcp ? "dcp" : "torch";
  const sk::S3& s3 = arguments.s3;
  return call_package("exporting",
                      {{"verb", "export"},
                       {"format", is_safetensors ? "safetensors" : pytorchs},
                       {"source", arguments.address},
                       {"target", arguments.second},
                       {"json", arguments.json},
                       {"force", options.force},
                       {"lowest_rank", options.lowest_rank},
                       {"component", is_safetensors ? options.component : arguments.component},
                       {"max_shard_bytes", options.max_shard_bytes},
                       {"config_from", options.config_from.string()},
                       {"unchecked", options.unchecked},
                       {"renames", arguments.renames},
                       {"dtype", arguments.dtype},
                       {"s3",
                        {{"endpoint", s3.endpoint},
                         {"region", s3.region},
                         {"credentials_file", s3.credentials_file},
                         {"profile", s3.profile},
                         {"instance_metadata", s3.instance_metadata},
                         {"virtual_host", s3.virtual_host},
                         {"connections", s3.connections}}}},
                      is_safetensors
                          ? "checking or converting the weights, which --unchecked leaves out,"
                          : "this format");
}

}  // namespace

int import_from(const Arguments& arguments) {
  if (arguments.second.empty() && !arguments.dry_run)
    throw sk::Error(sk::ErrorKind::misuse, "RUN is required, unless it is a --dry-run");
  const auto run = arguments.dry_run ? "" : whole_run(arguments.second);
  const sk::Format format = sk::detect_format(arguments.address);
  if (!arguments.format.empty() && format_named(arguments.format) != format) {
    throw sk::Error(sk::ErrorKind::mismatch, "it is in another format than " + arguments.format,
                    {.path = arguments.address});
  }
  if (format == sk::Format::dcp && !arguments.trust) {
    throw sk::Error(sk::ErrorKind::misuse,
                    "a DCP folder's metadata is a pickle, which can run any code; pass --trust if "
                    "you know who made it",
                    {.path = arguments.address});
  }
  if (format == sk::Format::torch || format == sk::Format::dcp) {
    return call_package("importing",
                        {{"verb", "import"},
                         {"format", format == sk::Format::dcp ? "dcp" : "torch"},
                         {"source", arguments.address},
                         {"target", run},
                         {"mapping", arguments.mapping},
                         {"trust", arguments.trust},
                         {"dry_run", arguments.dry_run},
                         {"json", arguments.json}},
                        "this format");
  }
  if (!arguments.mapping.empty())
    throw sk::Error(sk::ErrorKind::misuse, "--map is for torch.save files and DCP folders");
  if (arguments.dry_run) return preview(arguments);
  return with_mpi([&](bool speak) {
    const sk::Version version = with_progress(
        "importing",
        [&](const sk::Progress& progress) {
          return sk::import_version(MPI_COMM_WORLD, arguments.address, run, progress);
        },
        speak);
    if (speak)
      arguments.json ? print_json({{"version", version}})
                     : fmt::println("imported as version {}", version);
    return exit_fine;
  });
}

int export_to(const Arguments& arguments) {
  sk::Export options = arguments.exporting;
  options.format = format_to_export(arguments);
  const auto refuse_if = [](bool is_wrong, const char* cause) {
    if (is_wrong) throw sk::Error(sk::ErrorKind::misuse, cause);
  };
  const bool converts = !arguments.renames.empty() || !arguments.dtype.empty();
  refuse_if((converts || options.unchecked) && options.format != sk::Format::safetensors,
            "--rename, --dtype and --unchecked are for safetensors");
  refuse_if((options.max_shard_bytes > 0 || !options.config_from.empty()) &&
                options.format != sk::Format::safetensors,
            "--max-shard-size and --config-from are for safetensors");
  refuse_if(
      options.format == sk::Format::pbg ? !arguments.component.empty() : options.partitions > 0,
      "--partitions is for pbg, and --component for the others");
  refuse_if(!options.config_from.empty() && arguments.second.ends_with(".safetensors"),
            "--config-from makes a folder, and this is the name of a file");
  refuse_if(options.format == sk::Format::torch && arguments.second.ends_with('/'),
            "a torch.save export is one file, so its name cannot end with a slash");
  if (options.format == sk::Format::torch || options.format == sk::Format::dcp)
    return export_with_python(arguments, options);
  if (!arguments.component.empty()) options.component = arguments.component;
  const auto address = sk::Address::parse(arguments.address);
  const sk::Run run = arguments.open(address.run);
  if (converts || sk::export_needs_python(run.open(address.selector), arguments.second, options))
    return export_with_python(arguments, options);
  with_progress("exporting", [&](const sk::Progress& progress) {
    sk::export_version(run, address.selector, arguments.second, options, progress);
  });
  arguments.json ? print_json({{"exported", arguments.second}})
                 : fmt::println("exported to {}", sk::printable(arguments.second));
  return exit_fine;
}

}  // namespace cli
