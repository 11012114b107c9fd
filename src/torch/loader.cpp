#include <shardkeep/torch/loader.hpp>

#include "base/error.hpp"

namespace shardkeep {

LoaderSampler::LoaderSampler(shardkeep::Sampler& sampler, int rank, int ranks)
    : sampler_(&sampler),
      rank_(rank),
      ranks_(ranks),
      pass_(std::make_shared<Pass>(Pass{.ahead = sampler})) {
  if (rank < 0 || rank >= ranks) fail(ErrorKind::misuse, "there is no rank {} of {}", rank, ranks);
  if (sampler.size() < ranks) fail(ErrorKind::misuse, "a sampler needs a sample for each rank");
}

std::int64_t LoaderSampler::epoch() const {
  return sampler_->epoch() + (sampler_->next_size(ranks_) < ranks_ ? 1 : 0);
}

void LoaderSampler::reset(std::optional<std::size_t>) {
  if (!pass_->is_expected) {
    fail(ErrorKind::misuse,
         "iterate `follow(*loader)`, or the sampler cannot know which samples were trained on");
  }
  auto left = sampler_->next_size(sampler_->size());
  if (left < ranks_) left += sampler_->size();
  *pass_ = {.ahead = *sampler_, .samples_left = left - left % ranks_};
}

std::optional<std::vector<std::size_t>> LoaderSampler::next(std::size_t batch_size) {
  const auto count = std::min(static_cast<std::int64_t>(batch_size) * ranks_, pass_->samples_left);
  if (count == 0) return std::nullopt;
  pass_->samples_left -= count;
  std::vector<std::size_t> samples;
  for (std::int64_t done = 0; done < count;) {  // The batch may begin in the epoch before.
    const auto part = pass_->ahead.next_size(count - done);
    const auto turn = static_cast<int>((rank_ - done % ranks_ + ranks_) % ranks_);
    for (const auto sample : pass_->ahead.next(part, turn, ranks_)) samples.push_back(sample);
    done += part;
  }
  pass_->fetched.push_back(pass_->ahead);
  return samples;
}

bool LoaderSampler::count_batch() {
  if (pass_->fetched.empty()) fail(ErrorKind::misuse, "the loader has another sampler");
  *sampler_ = pass_->fetched.front();
  pass_->fetched.pop_front();
  return true;
}

void LoaderSampler::save(torch::serialize::OutputArchive&) const {
  fail(ErrorKind::misuse, "add the sk::Sampler to the state, and do not serialise it");
}

void LoaderSampler::load(torch::serialize::InputArchive&) {
  fail(ErrorKind::misuse, "add the sk::Sampler to the state, and do not serialise it");
}

}  // namespace shardkeep
