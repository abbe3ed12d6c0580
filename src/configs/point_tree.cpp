#include "configs/point_tree.h"

#include <algorithm>
#include <utility>

namespace tilewright {

struct PointTree::Search {
  const PointTree& tree;
  std::span<const double> centre;
  std::span<const double> weights;
  Visitor& visitor;

  // A point is a box with both corners in one place. Sharing the sum means that no rounding can put a box further away
  // than a point inside it.
  double distance_to(const double* low, const double* high) const {
    double distance = 0;
    for (size_t axis = 0; axis < tree.axes_; ++axis) {
      distance += weights[axis] * std::max(std::max(low[axis] - centre[axis], centre[axis] - high[axis]), 0.0);
    }
    return distance;
  }

  std::pair<double, size_t> with_distance(size_t node) const {
    return {distance_to(tree.lows_.data() + node * tree.axes_, tree.highs_.data() + node * tree.axes_), node};
  }

  void descend(size_t index) const {
    const Node& node = tree.nodes_[index];
    if (node.second_child == 0) return scan(node);
    const auto [nearer, further] = std::minmax({with_distance(index + 1), with_distance(node.second_child)});
    for (const auto& [distance, child] : {nearer, further}) {
      if (distance <= visitor.reach()) descend(child);
    }
  }

  void scan(const Node& leaf) const {
    const double reach = visitor.reach();
    for (size_t point = leaf.begin; point < leaf.end; ++point) {
      const double* position = tree.positions_.data() + point * tree.axes_;
      if (const double distance = distance_to(position, position); distance <= reach) {
        visitor.visit(tree.ids_[point], distance);
      }
    }
  }
};

PointTree::PointTree(std::vector<Point> points) {
  if (points.empty()) return;
  axes_ = points.front().position.size();
  add_node(points, 0, points.size());
  for (const Point& point : points) {
    positions_.insert(positions_.end(), point.position.begin(), point.position.end());
    ids_.push_back(point.id);
  }
}

void PointTree::add_node(std::vector<Point>& points, size_t begin, size_t end) {
  constexpr size_t kLargestLeaf = 8;
  const size_t index = nodes_.size();
  nodes_.push_back({begin, end});
  const std::span<Point> own = std::span(points).subspan(begin, end - begin);
  const auto along = [](size_t axis) { return [axis](const Point& point) { return point.position[axis]; }; };
  std::pair<double, size_t> widest{0, 0};
  for (size_t axis = 0; axis < axes_; ++axis) {
    const auto [low, high] = std::ranges::minmax_element(own, {}, along(axis));
    lows_.push_back(low->position[axis]);
    highs_.push_back(high->position[axis]);
    widest = std::max(widest, {highs_.back() - lows_.back(), axis});
  }
  if (own.size() <= kLargestLeaf || widest.first == 0) return;
  const size_t half = own.size() / 2;
  std::ranges::nth_element(own, own.begin() + static_cast<std::ptrdiff_t>(half), {}, along(widest.second));
  add_node(points, begin, begin + half);
  nodes_[index].second_child = nodes_.size();
  add_node(points, begin + half, end);
}

void PointTree::search(std::span<const double> centre, std::span<const double> weights, Visitor& visitor) const {
  if (!nodes_.empty()) Search{*this, centre, weights, visitor}.descend(0);
}

}  // namespace tilewright
