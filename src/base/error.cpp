#include "base/error.hpp"

#include <new>
#include <system_error>

#include "base/secrets.hpp"
#include "base/text.hpp"

namespace shardkeep {
namespace {

std::string message(const std::string& cause, const ErrorSite& site) {
  std::string text;
  if (!site.phase.empty()) {
    text = site.rank ? fmt::format("{} failed on rank {}: ", site.phase, *site.rank)
                     : fmt::format("{} failed: ", site.phase);
  }
  if (!site.path.empty()) text += printable(site.path) + ": ";
  if (!site.tensor.empty()) text += printable(site.tensor) + ": ";
  return text + printable_lines(cause);
}

}  // namespace

Error::Error(ErrorKind kind, std::string cause, ErrorSite site)
    : std::runtime_error(without_credentials(message(cause, site))),
      kind_(kind),
      cause_(std::move(cause)),
      site_(std::move(site)) {
  cause_ = without_credentials(cause_);
  site_.path = without_credentials(site_.path);
}

Error current_error(const ErrorSite& site) {
  try {
    throw;
  } catch (const Error& error) {
    ErrorSite merged = error.site();
    if (merged.phase.empty()) merged.phase = site.phase;
    if (!merged.rank) merged.rank = site.rank;
    if (merged.path.empty()) merged.path = site.path;
    if (merged.tensor.empty()) merged.tensor = site.tensor;
    return {error.kind(), error.cause(), merged};
  } catch (const std::filesystem::filesystem_error& error) {
    ErrorSite merged = site;
    merged.path = error.path1().string();
    return {ErrorKind::io, error.code().message(), merged};
  } catch (const std::system_error& error) {
    return {ErrorKind::io, error.what(), site};
  } catch (const std::bad_alloc&) {
    return {ErrorKind::io, "out of memory", site};
  } catch (const std::exception& error) {
    return {ErrorKind::misuse, error.what(), site};
  } catch (...) {
    return {ErrorKind::misuse, "an exception of unknown type", site};
  }
}

}  // namespace shardkeep
