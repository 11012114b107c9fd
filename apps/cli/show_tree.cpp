#include <fmt/ranges.h>

#include <algorithm>

#include "show.hpp"

namespace cli {
namespace {

struct Node {
  std::string name;  ///< With the `/` or `.` that follows it.
  const sk::TensorInfo* tensor = nullptr;
  std::int64_t tensors = 0;
  std::int64_t bytes = 0;
  std::vector<Node> children{};

  /// The layer's or expert's number, if that is all of the name.
  [[nodiscard]] std::optional<std::int64_t> number() const {
    if (tensor != nullptr && name.starts_with('['))
      return sk::parse_integer(name.substr(1, name.size() - 2));
    const bool has_separator = tensor == nullptr && (name.ends_with('.') || name.ends_with('/'));
    return sk::parse_integer(
        std::string_view(name).substr(0, name.size() - (has_separator ? 1 : 0)));
  }
};

/// Tensors come in the order of their keys, so a branch is never returned to.
void insert(Node& root, const sk::TensorInfo& tensor) {
  constexpr std::size_t deepest = 32;
  const auto& [component, name, holder] = tensor.key;
  std::vector<std::string> parts{component + "/", ""};
  for (const char letter : name) {
    parts.back() += letter;
    if ((letter == '.' || letter == '/') && parts.back().size() > 1 && parts.size() < deepest)
      parts.emplace_back();
  }
  if (!holder.empty()) parts.push_back("[" + holder + "]");
  Node* node = &root;
  for (const std::string& part : parts) {
    if (node->children.empty() || node->children.back().name != part ||
        node->children.back().tensor != nullptr)
      node->children.push_back({part});
    node = &node->children.back();
    ++node->tensors;
    add_bytes(node->bytes, tensor.bytes());
  }
  node->tensor = &tensor;
}

void sort_by_number(Node& node) {
  std::ranges::stable_sort(node.children, {}, &Node::number);
  for (Node& child : node.children) sort_by_number(child);
}

/// In everything but their own names, and the tensors' contents.
bool are_alike(const Node& one, const Node& other) {
  if (one.tensor != nullptr || other.tensor != nullptr) {
    return one.tensor != nullptr && other.tensor != nullptr &&
           one.tensor->dtype == other.tensor->dtype && one.tensor->shape == other.tensor->shape &&
           one.tensor->layout == other.tensor->layout;
  }
  return std::ranges::equal(one.children, other.children, [](const Node& left, const Node& right) {
    return left.name == right.name && are_alike(left, right);
  });
}

void add_rows(const Node& parent, int level, int depth, std::vector<Row>& rows) {
  const auto& nodes = parent.children;
  for (std::size_t first = 0, end = 0; first < nodes.size(); first = end) {
    const Node* node = &nodes[first];
    const auto start = node->number();
    const auto carries_on = [&](const Node& next) {
      return start >= 0 && next.number() >= start &&
             *next.number() - *start == static_cast<std::int64_t>(end - first) &&
             are_alike(*node, next);
    };
    for (end = first + 1; end < nodes.size() && carries_on(nodes[end]);) ++end;
    std::string label = node->name;
    if (end - first > 1) {
      const auto digits = label.find_first_of("0123456789");
      label.replace(
          digits, label.find_last_of("0123456789") + 1 - digits,
          fmt::format("{{{}..{}}}", start.value_or(0), nodes[end - 1].number().value_or(0)));
    }
    // A branch that does not fork is one line, unless it is a component.
    while (level > 0 && node->children.size() == 1) {
      node = node->children.data();
      label += node->name;
    }
    Row& row = rows.emplace_back(Row{std::string(2 * static_cast<std::size_t>(level), ' ') + label,
                                     fmt::to_string(node->tensors), size_text(node->bytes)});
    if (end - first > 1) row[2] += " each";
    if (const sk::TensorInfo* tensor = node->tensor) {
      row[1].clear();
      row.insert(row.end(), {type_text(*tensor), fmt::to_string(tensor->shape), tensor->layout});
    }
    if (level + 1 < depth) add_rows(*node, level + 1, depth, rows);
  }
}

}  // namespace

void print_tree(const std::vector<sk::TensorInfo>& tensors, int depth) {
  Node root;
  for (const auto& tensor : tensors) insert(root, tensor);
  sort_by_number(root);
  std::vector<Row> rows{{"NAME", "TENSORS", "SIZE", "DTYPE", "SHAPE", "LAYOUT"}};
  add_rows(root, 0, depth, rows);
  print_table(rows);
}

}  // namespace cli
