#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace tilewright {

// A k-d tree, for distances that are weighted sums of |differences|.
class PointTree {
 public:
  struct Point {
    std::span<const double> position;  // all have the same count of coordinates
    size_t id;
  };

  // Sees every point that lies within its reach, in no set order, and may see others.
  class Visitor {
   public:
    virtual ~Visitor() = default;
    // May shrink with each visit.
    virtual double reach() const = 0;
    virtual void visit(size_t id, double distance) = 0;
  };

  PointTree() = default;
  explicit PointTree(std::vector<Point> points);

  void search(std::span<const double> centre, std::span<const double> weights, Visitor& visitor) const;

 private:
  struct Node {
    size_t begin, end;        // its points
    size_t second_child = 0;  // zero in a leaf; the first child is the next node
  };
  struct Search;

  void add_node(std::vector<Point>& points, size_t begin, size_t end);

  size_t axes_ = 0;
  std::vector<Node> nodes_;
  std::vector<double> lows_, highs_;  // the corners of one node's box after another
  std::vector<double> positions_;     // of one point after another, so that a leaf is read in order
  std::vector<size_t> ids_;
};

}  // namespace tilewright
