// The local tier, and the plain copies and messages that it is measured against.
#pragma once

#include <cstring>
#include <optional>
#include <thread>

#include "base/hash.hpp"
#include "measure.hpp"
#include "workload.hpp"

namespace bench {

/// What all ranks' clients of MooseFS have been asked so far, or 0 on another file system.
inline double file_system_calls(fs::path folder) {
  // This look makes calls too, and the same ones only once the kernel's cache has expired.
  std::this_thread::sleep_for(std::chrono::milliseconds(1500));
  while (folder.has_relative_path() && !fs::exists(folder / ".stats"))
    folder = folder.parent_path();
  if (!folder.has_relative_path()) return 0;
  return over_ranks(process_figure((folder / ".stats").c_str(), "fuse_ops:"), MPI_SUM);
}

/// Each rank has a local folder of its own, and so a partner, on one host too.
class LocalTier {
 public:
  LocalTier(fs::path run, const std::string& dir, Workload& tensors)
      : run_(std::move(run)), tensors_(tensors) {
    options_.local = {dir + std::to_string(rank()), 2};
    options_.log.level = sk::LogLevel::warning;
    options_.lease_seconds = 86'400;  // No heartbeat is counted as a call.
  }

  Figures perform(const std::string& task) {
    if (task == "start") return start();
    if (task == "save") return save();
    if (task == "count calls") return count_calls();
    if (task == "restore") return restore();
    if (task == "send") return send();
    if (task == "copy and hash") return copy_and_hash();
    fs::remove_all(options_.local.dir);
    return {};
  }

 private:
  /// Fills all slots, and makes a version from one.
  Figures start() {
    const double mebibytes = extra_memory([&] {
      ckpt_.emplace(MPI_COMM_WORLD, run_, options_);
      save();
      ckpt_->save_async(tensors_.state, step_);
      ckpt_->wait();
    });
    const auto share = static_cast<double>(tensors_.bytes() / ranks() >> 20);
    return {{"MiB", mebibytes}, {"MiB beyond four shares", mebibytes - 4 * share}};
  }

  Figures save() {
    ckpt_->step(tensors_.state, ++step_);
    double stall = 0;
    Figures figures = timed([&] {
      const double start = MPI_Wtime();
      if (!ckpt_->step(tensors_.state, ++step_, {{"loss", 1}}).saving_locally)
        throw std::runtime_error("no local save was made");
      stall = MPI_Wtime() - start;
      ckpt_->wait();
    });
    figures["stall"] = over_ranks(stall, MPI_MAX);
    return figures;
  }

  /// Against a step that does not save, in which rank 0 looks for commands just the same.
  Figures count_calls() {
    std::vector<double> counts{file_system_calls(run_)};
    for (int steps = 0; steps < 2; ++steps) {
      ckpt_->step(tensors_.state, ++step_, {{"loss", 1}});
      ckpt_->wait();
      counts.push_back(file_system_calls(run_));
    }
    if (counts[0] == 0) return {};
    return {{"", (counts[2] - counts[1]) - (counts[1] - counts[0])}};
  }

  Figures restore() {
    ckpt_.reset();
    tensors_.clear();
    sk::Checkpointer ckpt(MPI_COMM_WORLD, run_, options_);
    Figures figures = timed([&] {
      if (!ckpt.restore(tensors_.state).value().local)
        throw std::runtime_error("it did not come from a local save");
    });
    ckpt.close();
    tensors_.check();
    return figures;
  }

  Figures send() {
    const auto bytes = tensors_.bytes() / ranks();
    sent_.resize(bytes, 1);
    received_.resize(bytes);
    return timed([&] {
      MPI_Sendrecv(sent_.data(), static_cast<int>(bytes), MPI_BYTE, (rank() + 1) % ranks(), 0,
                   received_.data(), static_cast<int>(bytes), MPI_BYTE, MPI_ANY_SOURCE, 0,
                   MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    });
  }

  Figures copy_and_hash() {
    received_.resize(tensors_.bytes());
    const auto for_each_part = [&](auto visit) {
      return timed([&] {
        for (char* to = received_.data(); const auto& part : tensors_.parts) {
          visit(std::as_bytes(std::span(part.values)), to);
          to += 4 * part.values.size();
        }
      })[""];
    };
    return {{"copy",
             for_each_part([](auto from, char* to) { std::memcpy(to, from.data(), from.size()); })},
            {"hash", for_each_part([](auto from, char*) { (void)sk::checksum(from); })}};
  }

  fs::path run_;
  Workload& tensors_;
  sk::Options options_;
  std::optional<sk::Checkpointer> ckpt_;
  std::int64_t step_ = 0;
  std::vector<char> sent_;
  std::vector<char> received_;
};

}  // namespace bench
