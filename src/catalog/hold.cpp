#include "catalog/hold.hpp"

#include <cmath>

#include "base/error.hpp"
#include "catalog/marks.hpp"
#include "catalog/new_run.hpp"

namespace shardkeep {

Hold::Hold(RunPaths paths, std::string owner, Version first, double seconds)
    : paths_(std::move(paths)), owner_(std::move(owner)), first_(first), seconds_(seconds) {
  if (!std::isfinite(seconds) || seconds < 1)
    fail(ErrorKind::misuse, "a hold needs a finite time of at least 1 s, after which it expires");
  check_run_folder(paths_.root());  // The folder is made if need be.
  pin_onward(paths_, owner_, first_, seconds_);
  renewer_.give([this] { keep_renewing(); });
}

Hold::~Hold() {
  const std::scoped_lock lock(mutex_);
  ending_ = true;
  ended_.notify_all();
}

void Hold::keep_renewing() {
  const std::chrono::duration<double> pause(seconds_ / 8);
  for (std::unique_lock lock(mutex_); !ended_.wait_for(lock, pause, [&] { return ending_; });) {
    // After a failure the next may work.
    FirstError().attempt([&] { renew_onward_pin(paths_, owner_, first_, seconds_); });
  }
}

}  // namespace shardkeep
