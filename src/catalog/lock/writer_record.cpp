#include "catalog/lock/writer_record.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/json.hpp"

namespace shardkeep {

std::string WriterRecord::text() const {
  return Json{{"token", token},
              {"host", host},
              {"pid", pid},
              {"process", process},
              {"job_id", job_id.empty() ? Json() : Json(job_id)},
              {"restart_count", restart_count},
              {"lease_seconds", lease_seconds}}
             .dump() +
         "\n";
}

std::string WriterRecord::name() const {
  if (token.empty()) return "another writer";
  return printable(fmt::format("another writer (host {:?}, pid {})", host, pid));
}

WriterRecord last_writer(const RunPaths& paths) {
  try {
    const Json stored = parse_json(read_file(paths.writer(), 1 << 16).value_or("{}"));
    const Json job = stored.value("job_id", Json());
    WriterRecord writer{stored.value("token", ""),
                        stored.value("host", ""),
                        stored.value("pid", 0),
                        stored.value("process", ""),
                        job.is_string() ? job.get<std::string>() : "",
                        stored.value("restart_count", 0),
                        stored.value("lease_seconds", 0.0)};
    writer.lease_seconds = std::min(writer.lease_seconds, max_lease_seconds);
    return is_id(writer.token) ? writer : WriterRecord();
  } catch (const Json::exception&) {
    return {};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    return {};
  }
}

}  // namespace shardkeep
