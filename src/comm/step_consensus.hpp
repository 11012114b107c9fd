#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "comm/comm.hpp"

namespace shardkeep {

/// Spreads flags from any rank to all, one hop a step, so that all act on them at the same step.
///
/// MPI's own non-blocking reductions advance only while the other ranks are inside MPI, so waiting
/// for one can mean waiting for a rank's current step. Here a rank waits only for small messages
/// that others sent during their previous step.
class StepConsensus {
 public:
  using Flags = std::uint8_t;

  explicit StepConsensus(Comm& comm);
  StepConsensus(const StepConsensus&) = delete;
  StepConsensus& operator=(const StepConsensus&) = delete;
  ~StepConsensus();

  /// Collective, once a step. Returns the union of what all ranks raised `delay()` calls ago. If
  /// this rank finds that another gave a different `mark`, it raises `on_disagreement`.
  [[nodiscard]] Flags turn(Flags raised, std::uint64_t mark, Flags on_disagreement);

  /// Collective. Returns the flags that this rank knows to be on their way, which then never
  /// arrive.
  [[nodiscard]] Flags take_pending();

  /// The logarithm of the rank count to base 4, rounded up.
  [[nodiscard]] int delay() const { return hops_; }

 private:
  static constexpr int radix = 4;

  struct Packet {
    std::array<Flags, 24> due{};  ///< By the number of calls until they take effect.
    std::uint64_t mark = 0;
  };
  struct Hop {
    Packet sent;
    std::array<Packet, radix - 1> received;
    std::vector<MPI_Request> requests;
  };

  Comm& comm_;
  int hops_ = 0;
  std::int64_t reach_ = 1;
  std::unique_ptr<Hop> hop_ = std::make_unique<Hop>();
};

}  // namespace shardkeep
