#include "store/folder/direct_sink.hpp"

namespace shardkeep {
namespace {

class DirectWriter final : public FileWriter {
 public:
  explicit DirectWriter(File& file) : file_(file) {}

  [[nodiscard]] int descriptor() const override { return file_.descriptor(); }
  void write(std::span<const Extent> extents) override {
    for (const auto& [offset, bytes] : extents) file_.write(offset, bytes);
  }
  void close() override {}

 private:
  File& file_;
};

}  // namespace

std::unique_ptr<BlockSink> direct_sink(Comm& comm, const Draft& draft) {
  return file_sink(comm, draft,
                   {[](File& file, bool) { return std::make_unique<DirectWriter>(file); }});
}

}  // namespace shardkeep
