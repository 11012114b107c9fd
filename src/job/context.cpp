#include "job/context.hpp"

#include "base/json.hpp"
#include "base/secrets.hpp"
#include "base/settings.hpp"
#include "catalog/lock/writer_record.hpp"
#include "catalog/new_run.hpp"
#include "catalog/retention.hpp"
#include "policy/launcher.hpp"
#include "store/hdf5/library.hpp"

namespace shardkeep {
namespace {

std::string option_fingerprint(const fs::path& run, const Options& options) {
  return fmt::format(
      "{}, every {} steps and {} epochs, without restore {}, carry {}, background {}, incremental "
      "{}, check replicas {}, save to a bucket {}, load from one {}, local every {} "
      "steps with {} copies, {}",
      printable(run.lexically_normal().string()), options.every.steps,
      options.every.snapshot_epochs, options.save_without_restore, options.carry_components,
      options.background.in_step, options.incremental.enabled, options.always_check_replicas,
      !options.save_to.address.empty(), !options.load_from.address.empty(),
      options.local.every_steps, options.local.copies, transfer_fingerprint(options.transfer));
}

Options with_outside_hints(Options options) {
  options.transfer.hints.merge(settings().hints);
  return options;
}

void check_options(const Options& options) {
  require_sound_settings();
  if (options.background.staging_cap_bytes < 0 || options.incremental.full_every < 1) {
    fail(ErrorKind::misuse,
         "staging_cap_bytes must not be negative, and full_every must be at least 1");
  }
  if (!(options.lock_wait_seconds >= 0 && options.save_to.wait_seconds >= 0))
    fail(ErrorKind::misuse, "lock_wait_seconds and save_to.wait_seconds must not be negative");
  if (!(options.lease_seconds >= 1 && options.lease_seconds <= max_lease_seconds))
    fail(ErrorKind::misuse, "lease_seconds must be from 1 to {:g}", max_lease_seconds);
  if (!Address::parse(options.load_from.address).selector.empty() ||
      !Address::parse(options.save_to.address).selector.empty()) {
    fail(ErrorKind::misuse,
         "save_to and load_from name a whole run; for one version, use init_from");
  }
  if (options.local.every_steps < 0 || options.local.copies < 0)
    fail(ErrorKind::misuse, "local.every_steps and local.copies must not be negative");
  if (options.local.dir.find("://") != std::string::npos)
    fail(ErrorKind::misuse, "local.dir must be a folder, and not an address");
  if (!options.local.dir.empty()) require_expanded(options.local.dir);
  check_transfer(options.transfer);
  check_keep(options.keep);
}

}  // namespace

Context::Context(MPI_Comm parent, const fs::path& run, Options given)
    : options(with_outside_hints(std::move(given))),
      comm(parent, options.transfer.timeout_seconds, options.log.level),
      log(options.log, comm.rank()),
      scratch(options.transfer.budget_bytes) {
  comm.run_phase(
      "open",
      [&] {
        stop_if_orphaned();
        require_connected(parent);
        check_options(options);
        hdf5::start_library();
        if (!comm.is_root()) return;
        batch_job = shardkeep::batch_job(run, log);
        options.config = without_secrets(from_text(to_text(options.config)));
        for (auto& provider : options.metadata)
          provider = [given = provider] { return without_secrets(decode(encode(given()))); };
      },
      option_fingerprint(run, options));
  options.config = comm.broadcast(std::move(options.config));
  threads = comm.all(mpi_has_threads());
  hdf5_has_lock = comm.all(hdf5::is_thread_safe());
  has_local_tier = !comm.all(options.local.dir.empty());
  if (options.local.every_steps > 0 && !has_local_tier)
    fail(ErrorKind::misuse, "local saves need a folder, and none is set in local.dir or local_dir");
}

void Context::tell_failure(const Error& error) const {
  try {
    if (options.hooks.on_failure) options.hooks.on_failure(error);
  } catch (...) {
    log.warning("the failure hook failed too: {}", current_error().what());
  }
}

}  // namespace shardkeep
