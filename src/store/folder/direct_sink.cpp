#include "store/folder/direct_sink.hpp"

namespace shardkeep {
namespace {

class DirectWriter final : public FileWriter {
 public:
  explicit DirectWriter(std::span<FileStream::Target> targets) : targets_(targets) {}

  Calls start_round(Calls needed, bool /*failed*/) override { return needed; }
  int open(int file) override { return targets_[file].file.descriptor(); }
  void write(int file, Extent extent) override {
    targets_[file].file.write(extent.offset, extent.bytes);
  }
  void close() override {}
  [[nodiscard]] bool counts_bytes() const override { return true; }

 private:
  std::span<FileStream::Target> targets_;
};

}  // namespace

std::unique_ptr<BlockSink> direct_sink(Comm& comm, const Draft& draft) {
  return file_sink(comm, draft,
                   {[](auto targets) { return std::make_unique<DirectWriter>(targets); }});
}

}  // namespace shardkeep
