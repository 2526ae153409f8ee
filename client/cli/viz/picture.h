#ifndef UOPD_CLIENT_CLI_VIZ_PICTURE_H_
#define UOPD_CLIENT_CLI_VIZ_PICTURE_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/uop.h"

namespace uopd::viz {

// Part of a graph, small enough to read. Positions are in pixels, from the top left.
struct Picture {
  struct Box {
    std::string title;
    std::string detail;
    std::string family;  // Decides its colour.
    int home = -1;       // For a stand-in, the picture that has the node itself.
    int width = 0;
    int x = 0;  // Of the centre.
    int y = 0;
  };
  struct Arrow {
    int from = 0;
    int to = 0;
    std::vector<int> points;  // x, y, x, y...: a cubic Bezier path.
  };
  static constexpr int kBoxHeight = 38;

  std::string title;
  std::vector<Box> boxes;
  std::vector<Arrow> arrows;
  int width = 0;
  int height = 0;
};

// Turns graphs into pictures that are yet to be laid out. Constants, shapes and index arithmetic
// are text in the boxes that use them.
class Album {
 public:
  // The positions in pictures() of the parts of a graph. Equal graphs share theirs.
  std::vector<int> Add(const UOp& root);

  std::vector<Picture>& pictures() { return pictures_; }

 private:
  std::vector<Picture> pictures_;
  absl::flat_hash_map<UOp, std::vector<int>> known_;
};

}  // namespace uopd::viz

#endif  // UOPD_CLIENT_CLI_VIZ_PICTURE_H_
